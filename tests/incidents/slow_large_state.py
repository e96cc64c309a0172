"""A state whose snapshots do not stay in a worker's memory."""

import random
from contextlib import suppress
from pathlib import Path

from tests.incidents.scenes import SHARDED, recreate, send_rows

ROWS, COLUMNS = 40_000, 200  # They wait for labels, in 64 MB that do not compress.


def shelved_bytes(worker, folder):
    sizes = [0]
    for file in Path(f"/proc/{worker.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # a socket that has closed meanwhile
            sizes += [file.stat().st_size] if file.readlink().is_relative_to(folder) else []
    return sum(sizes)


def test_shelved_snapshots_survive_a_restart_a_lost_topic_and_a_rebalance(deployment, tmp_path):
    def add_rows(start):
        send_rows(deployment, start, start + 24)
        deployment.wait_until_done(["features"])

    (folder := tmp_path / "temporary").mkdir()
    deployment.configure(**SHARDED | {"session": "30s"})
    worker, generator = deployment.start_worker(TMPDIR=str(folder)), random.Random(0)
    rows = ({f"x{column}": generator.random() for column in range(COLUMNS)} for _ in range(ROWS))
    events = [{"id": f"wide {n}", "site": f"wide {n % 12}", "features": row} for n, row in enumerate(rows)]
    deployment.send("features", *events)
    add_rows(0)
    assert shelved_bytes(worker, folder) > 20_000_000
    worker.stop()

    worker = deployment.start_worker(TMPDIR=str(folder)).wait_for_log("serving from", times=2)
    assert shelved_bytes(worker, folder) > 20_000_000  # all read from the changelog
    recreate(deployment, "snapshots", partitions=2)
    worker.wait_for_log("the whole state was written again", times=2)
    add_rows(24)

    second = deployment.start_worker().wait_for_log("serving from")
    add_rows(48)
    second.stop()
    add_rows(72)
    worker.stop()
    assert not any("unusable" in it.log for it in deployment.workers)
    engines = [deployment.saved_engine(shard) for shard in range(2)]
    assert sum(engine.pending for engine in engines) == ROWS
    assert sum(engine.counters.rows for engine in engines) == ROWS + 96
