"""`make soak`: every kind of fault, in a seeded order, over millions of events."""

import argparse
import logging
import random
import shutil
import tempfile
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from tests.faults.harness import Harness
from tests.faults.spending_stream import SpendingStream
from tests.faults.stream import LabelledStream, RegressionStream
from tests.support.apache_kafka import ApacheKafka
from tests.support.kafka_cluster import KafkaCluster
from thalweg.workers.engine.kinds import prepare_kernels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--rate", type=int, default=2000, help="rows a second")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--budget", action="store_true", help="run a pipeline that spends a budget")
    kind.add_argument("--regression", action="store_true", help="run a pipeline that predicts numbers")
    parser.add_argument("--model", help="the pipeline's model, in place of the default")
    parser.add_argument("--cluster", action="store_true", help="run three brokers, and kill one at a time")
    arguments = parser.parse_args()
    labelled = RegressionStream if arguments.regression else LabelledStream
    stream_type = SpendingStream if arguments.budget else labelled
    settings = {"model": arguments.model} if arguments.model else {}
    logging.disable(logging.ERROR)  # the clients' complaints while the broker is down
    prepare_kernels()
    folder = Path(tempfile.mkdtemp(prefix="thalweg-soak-"))
    print(f"Logs are in {folder}, and stay there if the run fails.")
    with (
        KafkaCluster(folder, arguments.seed) if arguments.cluster else ApacheKafka(folder) as kafka,
        closing(
            Harness(
                kafka, folder, stream_type, arguments.seed, arguments.rate, backlog_rows=100_000, **settings
            )
        ) as harness,
    ):
        # Faults at random moments come three times as often as each of those at a step of the snapshot.
        kinds = list(harness.faults) + 2 * [name for name in harness.faults if "before" not in name]
        plan = list(islice(cycle(kinds), arguments.faults))
        random.Random(arguments.seed).shuffle(plan)
        for number, name in enumerate(plan, 1):
            print(f"{number:3} {name}", flush=True)
            harness.inject(name)
        figures = harness.check()
    shutil.rmtree(folder)
    print("The guarantee held: " + ", ".join(f"{count:,} {name}" for name, count in figures.items()))


if __name__ == "__main__":
    main()
