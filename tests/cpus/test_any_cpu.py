"""Code that the engine runs avoids what rounds by the CPU, and `--verify` names another machine."""

import ast
import re

import msgspec
import pytest

from tests.support.data import ROOT
from tests.support.feed import SOURCES
from tests.support.processes import thalweg
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import encode_frame
from thalweg.workers.engine.core.machine import Machine, this_machine
from thalweg.workers.engine.engine import Engine
from thalweg.workers.replay import recording

BY_THE_CPU = re.compile(
    r"scipy\.\w+|\w+\.dot|np\.(linalg|matmul|inner|vdot|tensordot|einsum|cov|corrcoef|convolve|(arg)?partition"
    r"|exp(2|m1)?|log(2|10|1p|addexp)?|(float_)?power|cbrt|(arc)?(sin|cos|tan)[h2]?)"
)
# These train artifacts, which reach the engine as bytes, or they only simulate.
OFF_THE_PATH = re.compile(
    r"transfer/|embeddings/(alignment|diagnostics|feature_maps|readout)|bandits/simulation"
)


def test_the_engine_uses_no_fastmath_no_blas_and_no_function_that_numpy_picks_by_the_cpu():
    paths = [*(ROOT / "models").rglob("*.py"), *(ROOT / "workers" / "engine").rglob("*.py")]
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in paths
        if not OFF_THE_PATH.search(path.relative_to(ROOT).as_posix())
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.keyword) and node.arg == "fastmath")
        or isinstance(getattr(node, "op", None), ast.MatMult)
        or (isinstance(node, ast.Attribute) and BY_THE_CPU.fullmatch(ast.unparse(node)))
    ]
    assert (len(paths) > 100, found) == (True, [])


HERE = this_machine()
ELSEWHERE = Machine("0.0.1", "aarch64 neoverse-n1", "musl 1.2")


@pytest.mark.parametrize(
    ("workers", "recorder", "said"),
    [
        ([HERE], ELSEWHERE, ""),
        ([], HERE, ""),
        (
            [],
            msgspec.structs.replace(HERE, cpu="other"),
            f"this was recorded with the CPU other (here {HERE.cpu})",
        ),
        ([None, HERE], HERE, "the workers ran with an earlier version of Thalweg"),
        (
            [HERE, ELSEWHERE, ELSEWHERE],
            HERE,
            f"the workers ran with Thalweg 0.0.1 (here {HERE.version}), and with the CPU aarch64 neoverse-n1 "
            f"(here {HERE.cpu}), and with the C library musl 1.2 (here {HERE.c_library})",
        ),
    ],
)
def test_verification_names_the_workers_machine_or_else_the_recorders(tmp_path, workers, recorder, said):
    settings = EngineSettings(model="none")
    frame, parts = Framer(settings, SOURCES).settings_frame(), Engine(settings).save(everything=True)
    frames = [encode_frame(msgspec.structs.replace(frame, machine=machine)) for machine in workers]
    entries = [
        recording.Header("p", recorder.version, 1, [], {}, recorder.cpu, recorder.c_library),
        recording.ShardStart(0, 5, 5),
        *(recording.Part(*part) for part in parts.items()),
        *(recording.JournalFrame(*numbered) for numbered in enumerate(frames, 5)),
    ]
    with (tmp_path / "recording").open("wb") as file:
        recording.write_recording(file, entries)
    result = thalweg("replay", tmp_path / "recording", "--verify")
    assert (result.returncode, result.stderr.strip().removeprefix("thalweg: ")) == (0, said)
