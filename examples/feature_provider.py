"""A provider that answers a pipeline's queries. A CSV file stands in for the laboratory or the paid API.

    thalweg worker -c examples/survey.toml &
    python examples/feature_provider.py cli/data/covertype.csv.gz &
    thalweg produce cli/data/covertype.csv.gz -c examples/survey.toml --rate 200 --label-delay 100

A case's id is its row number, as `thalweg produce` sends it. The prices in survey.toml are simulated.
Each query stands alone, so it also serves a pipeline with `ask_together`, whose cases have several out.
It stops on Ctrl-C or SIGTERM, and prints its bill.
"""

import argparse
import csv
import gzip
import json
import math
import os
import signal
import sys
import threading
from collections import OrderedDict
from contextlib import suppress
from decimal import Decimal
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

REMEMBERED_QUERIES = 100_000


class Laboratory:
    """Replace this class with whatever really measures or buys a value."""

    def __init__(self, path: str) -> None:
        with (gzip.open if path.endswith(".gz") else open)(
            path, "rt", encoding="utf-8-sig", newline=""
        ) as file:
            self._rows = {str(number): row for number, row in enumerate(csv.DictReader(file))}

    def measure(self, case_id: str, feature: str) -> float | str | None:
        """None says that there is no value, which spares the case a timeout."""
        cell = self._rows.get(case_id, {}).get(feature)
        try:
            return float(cell) if cell and math.isfinite(float(cell)) else None
        except ValueError:
            return cell


class Provider:
    """Copies with the same group share the queries."""

    def __init__(self, brokers: str, pipeline: str, laboratory: Laboratory) -> None:
        self.answered, self.bill = 0, Decimal(0)
        self._laboratory = laboratory
        self._answers_topic = f"{pipeline}.answers"
        self._values: OrderedDict[str, Any] = OrderedDict()
        self._failures: list[KafkaError] = []
        # Without max.in.flight, a first batch can be lost unseen: see docs/guarantees.md.
        self._producer = Producer(
            {"bootstrap.servers": brokers, "enable.idempotence": True, "max.in.flight": 1}
        )
        self._consumer = Consumer(
            {
                "bootstrap.servers": brokers,
                "group.id": f"{pipeline}-provider",
                "auto.offset.reset": "earliest",
                "enable.auto.offset.store": False,
                "fetch.wait.max.ms": 50,
                "topic.metadata.refresh.interval.ms": 5000,  # in case the worker has yet to create the topic
            }
        )
        self._consumer.subscribe([f"{pipeline}.queries"])

    def serve(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            messages = self._consumer.consume(1000, 0.02)
            for message in messages:
                if message.error() is None:
                    self._answer(json.loads(message.value()))
                else:
                    print(f"Waiting for queries: {message.error().str()}", file=sys.stderr)
            # A query counts as done only once its answer is in Kafka.
            if self._producer.flush(60) or self._failures:
                sys.exit(f"Answers could not be sent: {self._failures[:1] or 'Kafka does not respond'}")
            for message in messages:
                if message.error() is None:
                    self._store_offset(message)
        self._consumer.close()

    def _answer(self, query: dict[str, Any]) -> None:
        # After a worker's crash a query can come twice, with the same event_id. It is paid for once.
        if query["event_id"] not in self._values:
            self._values[query["event_id"]] = self._laboratory.measure(query["id"], query["feature"])
            self.answered, self.bill = self.answered + 1, self.bill + Decimal(query["cost"])
            if len(self._values) > REMEMBERED_QUERIES:
                self._values.popitem(last=False)
        answer = {"id": query["id"], "feature": query["feature"], "value": self._values[query["event_id"]]}
        # A pipeline with a key_field finds the model's key in the Kafka key.
        key = query["id"] if query["key"] is None else query["key"]
        self._producer.produce(self._answers_topic, json.dumps(answer), key, on_delivery=self._note_delivery)

    def _store_offset(self, message: Message) -> None:
        # It fails if another copy has taken the partition over. That one answers again, which is harmless.
        with suppress(KafkaException):
            self._consumer.store_offsets(message)

    def _note_delivery(self, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            self._failures.append(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", help="a CSV file with a header, perhaps gzipped")
    parser.add_argument("--brokers", default=os.environ.get("THALWEG_BROKERS", "localhost:9092"))
    parser.add_argument("--pipeline", default="survey")
    arguments = parser.parse_args()
    try:
        laboratory = Laboratory(arguments.table)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        parser.error(f"{arguments.table} cannot be read: {error}")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    provider = Provider(arguments.brokers, arguments.pipeline, laboratory)
    print(f"Answering {arguments.pipeline}.queries from {arguments.table}", file=sys.stderr, flush=True)
    provider.serve(stopping)
    print(json.dumps({"queries": provider.answered, "bill": str(provider.bill)}))


if __name__ == "__main__":
    main()
