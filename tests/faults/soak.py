"""`make soak`: every kind of fault, in a seeded order, over millions of events."""

import argparse
import logging
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from tests.faults.acquisition_stream import AcquisitionStream
from tests.faults.incidents import IncidentHarness
from tests.faults.spending_stream import PacedStream
from tests.faults.stream import LabelledStream, RegressionStream, WindowedStream
from tests.support.kafka_cluster import KafkaCluster
from thalweg.workers.engine.kinds import prepare_kernels

# With the rows a second, and those of a backlog.
_STREAMS = {
    "windows": (WindowedStream, 700, 50_000),
    "ufodt": (AcquisitionStream, 200, 10_000),
    "budget": (PacedStream, 700, 50_000),
    "plain": (LabelledStream, 2000, 100_000),
    "regression": (RegressionStream, 400, 100_000),
}


def soak(kind, arguments):
    stream_type, rate, backlog_rows = _STREAMS[kind]
    settings = {"model": arguments.model} if arguments.model else {}
    folder, seed = Path(tempfile.mkdtemp(prefix="thalweg-soak-")), arguments.seed
    print(f"{kind}, seed {seed}. Logs are in {folder}, and stay there if the run fails.")
    with (
        KafkaCluster(folder, seed, size=3 if arguments.cluster else 1) as kafka,
        closing(
            IncidentHarness(
                kafka, folder, stream_type, seed, arguments.rate or rate, backlog_rows, **settings
            )
        ) as harness,
    ):
        # Every kind comes once. Those at a step of the snapshot then come less often than the others.
        kinds = [*harness.faults, *(name for name in harness.faults if "before" not in name)]
        plan = list(islice(cycle(arguments.only or kinds), arguments.faults))
        random.Random(seed).shuffle(plan)
        for number, name in enumerate(plan, 1):
            print(f"{time.strftime('%X')} {number:3} {name}", flush=True)
            harness.inject(name)
        figures = harness.check()
    shutil.rmtree(folder)
    print("Injected: " + ", ".join(f"{count} {name}" for name, count in sorted(Counter(plan).items())))
    print("The guarantee held: " + ", ".join(f"{count:,} {name}" for name, count in figures.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=_STREAMS, help="default: the first three")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=50, help="for each kind of pipeline")
    parser.add_argument("--only", action="append", metavar="FAULT", help="inject only these")
    parser.add_argument("--rate", type=int, help="rows a second")
    parser.add_argument("--model", help="the pipeline's model, in place of the default")
    parser.add_argument("--cluster", action="store_true", help="run three brokers, and kill one at a time")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)  # the clients' complaints while the broker is down
    os.environ["THALWEG_SOAK"] = "1"  # Workers are forked, which saves seconds at every fault.
    prepare_kernels()
    for kind in arguments.kind or list(_STREAMS)[:3]:
        soak(kind, arguments)


if __name__ == "__main__":
    main()
