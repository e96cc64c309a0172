"""A reviewer that answers a pipeline's label requests. A CSV file stands in for the people who review.

    thalweg worker -c examples/review.toml &
    python examples/reviewer.py cli/data/covertype.csv.gz &
    thalweg produce cli/data/covertype.csv.gz -c examples/review.toml --rate 500 --no-labels

A row's id is its number, as `thalweg produce` sends it, and its label is in the last column.
It stops on Ctrl-C or SIGTERM, and prints how many rows it has reviewed.
"""

import argparse
import csv
import gzip
import json
import os
import signal
import sys
import threading
from collections import OrderedDict
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

REMEMBERED_REQUESTS = 100_000


def read_labels(path: str) -> dict[str, str]:
    """Replace this with whatever really puts a case in front of someone."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = filter(None, csv.reader(file))
        return {str(number): row[-1] for number, row in enumerate(rows, -1) if number >= 0 and row[-1]}


def review(brokers: str, pipeline: str, labels: dict[str, str], stopping: threading.Event) -> int:
    failures: list[KafkaError | None] = []
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "max.in.flight": 1})
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": f"{pipeline}-reviewer",
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
            "topic.metadata.refresh.interval.ms": 5000,  # in case the worker has yet to create the topic
        }
    )
    consumer.subscribe([f"{pipeline}.label-requests"])
    done: OrderedDict[str, None] = OrderedDict()
    reviewed = 0
    while not stopping.is_set():
        messages = [message for message in consumer.consume(1000, 0.05) if message.error() is None]
        for request in (json.loads(message.value() or b"") for message in messages):
            # After a worker's crash a request can come twice, with the same event_id. It is paid for once.
            if request["event_id"] in done or request["id"] not in labels:
                continue
            done[request["event_id"]], reviewed = None, reviewed + 1
            if len(done) > REMEMBERED_REQUESTS:
                done.popitem(last=False)
            label = json.dumps({"id": request["id"], "label": labels[request["id"]]})
            # A pipeline with a key_field finds the model's key in the Kafka key.
            key = request["id"] if request["key"] is None else request["key"]
            producer.produce(f"{pipeline}.labels", label, key, on_delivery=lambda it, _: failures.append(it))
        # A request counts as done only once its label is in Kafka.
        if producer.flush(60) or any(failures):
            sys.exit(f"Labels could not be sent: {next(filter(None, failures), 'Kafka does not respond')}")
        failures.clear()
        for message in messages:
            with suppress(KafkaException):  # Another copy has taken the partition over.
                consumer.store_offsets(message)
    consumer.close()
    return reviewed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", help="a CSV file with a header, perhaps gzipped")
    parser.add_argument("--brokers", default=os.environ.get("THALWEG_BROKERS", "localhost:9092"))
    parser.add_argument("--pipeline", default="review")
    arguments = parser.parse_args()
    try:
        labels = read_labels(arguments.table)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        parser.error(f"{arguments.table} cannot be read: {error}")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    print(json.dumps({"reviewed": review(arguments.brokers, arguments.pipeline, labels, stopping)}))


if __name__ == "__main__":
    main()
