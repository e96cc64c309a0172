"""What a worker published is computed again, byte for byte, with the code of other CPUs."""

import json

import pytest

from tests.faults.other_cpus import AVX2, SSE, can_imitate, drifting_rows
from tests.support.processes import thalweg
from thalweg.workers.engine.core.machine import this_machine
from thalweg.workers.replay.from_recording import read_header


@pytest.mark.skipif(not can_imitate(), reason="needs an x86-64 CPU with AVX2 and FMA")
@pytest.mark.long
def test_a_recording_verifies_on_other_cpus(deployment, tmp_path):
    deployment.configure(model="none", partitions=1)
    worker, recording = deployment.start_worker(), tmp_path / "recording"
    rows = enumerate(drifting_rows(4000, period=500))
    deployment.send("features", *({"id": number, "features": row} for number, (row, _) in rows))
    deployment.wait_until_done(["features"])
    worker.stop()
    deployment.run("record", "--out", recording)
    drifts = deployment.count("drift")
    assert drifts >= 5

    for variables in (AVX2, SSE):
        result = thalweg("replay", recording, "--verify", "--json", **variables)
        verdict = json.loads(result.stdout)["verification"]
        assert (verdict["different"], verdict["matched"], result.returncode) == (0, drifts, 0)
    # The kernels of the host were in the cache, and this shows that the replay had other ones.
    assert f"the workers ran with the CPU {this_machine().cpu} (here x86_64 x86-64)" in result.stderr
    assert read_header(recording).cpu == this_machine().cpu
