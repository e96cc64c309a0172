"""An ad server that asks Thalweg which advertisement to show. Prices and visitors are simulated.

    thalweg worker -c examples/ads.toml &
    python examples/ad_server.py --visitors 1000

Without --visitors it serves until Ctrl-C:

    POST /ads?device=phone  200 with {"id", "arm"}, or 204 if there is no money for one
    POST /clicks/ID         204

The device is the request's context. On a watch only text fits, so only that is eligible.
"""

import argparse
import json
import os
import random
import sys
import threading
import uuid
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

DECISION_SECONDS = 5
SIMULATED_CLICK_RATES = {
    "desktop": {"text": 0.04, "banner": 0.3, "video": 0.45},
    "phone": {"text": 0.2, "banner": 0.1, "video": 0.3},
    "watch": {"text": 0.05},
}

Event = dict[str, Any]


class Bandit:
    """A client of one pipeline. Several can share it, as each only takes the decisions that it asked for."""

    def __init__(self, brokers: str, pipeline: str) -> None:
        self._pipeline = pipeline
        self._waiting: dict[str, Future[Event]] = {}
        self._closing = threading.Event()
        # Without max.in.flight, a first batch can be lost unseen: see docs/guarantees.md.
        self._producer = Producer(
            {"bootstrap.servers": brokers, "enable.idempotence": True, "max.in.flight": 1}
        )
        self._consumer = Consumer(
            {"bootstrap.servers": brokers, "group.id": "ad-server", "enable.auto.commit": False}
        )
        topic = f"{pipeline}.decisions"
        found = self._consumer.list_topics(timeout=10).topics.get(topic)
        if found is None:
            sys.exit(f"There is no topic {topic}: start `thalweg worker` first, and wait until it is ready.")
        # The ends are fixed before the first request, so that no answer can come before the reading starts.
        ends = {
            n: self._consumer.get_watermark_offsets(TopicPartition(topic, n), 10)[1] for n in found.partitions
        }
        self._consumer.assign([TopicPartition(topic, n, end) for n, end in ends.items()])
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    def decide(self, device: str) -> Event | None:
        """Return a granted decision, or None."""
        request_id = uuid.uuid4().hex  # always new: a repeated id gets no answer
        limits = {"eligible": ["text"]} if device == "watch" else {}
        answer = self._waiting[request_id] = Future()
        self._send("requests", {"id": request_id, "context": {"device": device}} | limits)
        try:
            decision = answer.result(DECISION_SECONDS)
        except TimeoutError:
            answer.add_done_callback(lambda late: self._release(late.result()))
            return None
        return decision if decision["status"] == "granted" else None

    def report(self, decision_id: str, **outcome: object) -> None:
        self._send("outcomes", {"id": decision_id, **outcome})

    def close(self) -> None:
        self._closing.set()
        self._listener.join()
        self._consumer.close()
        if unsent := self._producer.flush(10):
            sys.exit(f"{unsent} events could not be sent.")

    def _release(self, decision: Event) -> None:
        """A grant that came too late to be shown would otherwise be charged at its deadline."""
        if decision["status"] == "granted":
            self.report(decision["id"], declined=True)

    def _listen(self) -> None:
        while not self._closing.is_set():
            self._producer.poll(0)
            message = self._consumer.poll(0.1)
            if message is not None and message.error() is None:
                decision = json.loads(message.value())
                # After a worker's crash a decision can come twice. Only the first finds someone waiting.
                if answer := self._waiting.pop(decision["id"], None):
                    answer.set_result(decision)

    def _send(self, use: str, event: Event) -> None:
        self._producer.produce(
            f"{self._pipeline}.{use}", json.dumps(event), event["id"], on_delivery=_complain
        )


def _complain(error: KafkaError | None, message: Message) -> None:
    if error is not None:
        print(f"An event for {message.topic()} was lost: {error.str()}", file=sys.stderr)


class AdServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, bandit: Bandit) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.bandit = bandit


class Handler(BaseHTTPRequestHandler):
    server: AdServer

    def do_POST(self) -> None:
        bandit, (path, _, query) = self.server.bandit, self.path.partition("?")
        if path == "/ads":
            device = parse_qs(query).get("device", ["desktop"])[0]
            decision = bandit.decide(device if device in SIMULATED_CLICK_RATES else "other")
            if decision is None:
                self._answer(204)
                return
            # A real server would bid at most what is reserved, and report the auction's price.
            price = Decimal(decision["reserved"]) * random.randint(20, 100) / 100
            bandit.report(decision["id"], cost=str(price))
            self._answer(200, json.dumps({"id": decision["id"], "arm": decision["arm"]}).encode())
        elif self.path.startswith("/clicks/"):
            bandit.report(self.path.removeprefix("/clicks/"), reward=1)
            self._answer(204)
        else:
            self._answer(404)

    def log_message(self, *_: object) -> None:
        """Keep the terminal for the results."""

    def _answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)


def visit(port: int) -> tuple[str | None, bool]:
    """Play one visitor. Return the advertisement that was shown, and whether it was clicked."""

    def post(path: str) -> bytes:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", path)
            return connection.getresponse().read()

    (device,) = random.choices(list(SIMULATED_CLICK_RATES), [5, 4, 1])
    ad = json.loads(post(f"/ads?device={device}") or "null")
    if ad is None:
        return None, False
    if clicked := random.random() < SIMULATED_CLICK_RATES[device].get(ad["arm"], 0.1):
        post(f"/clicks/{ad['id']}")
    return ad["arm"], clicked


def play_visitors(server: AdServer, count: int) -> None:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with ThreadPoolExecutor(4) as pool:
        visits = list(pool.map(visit, [server.server_port] * count))
    server.shutdown()
    shown = Counter(arm for arm, _ in visits if arm is not None)
    clicks = sum(clicked for _, clicked in visits)
    print(json.dumps({"simulated_visitors": count, "shown": shown, "clicks": clicks}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--brokers", default=os.environ.get("THALWEG_BROKERS", "localhost:9092"))
    parser.add_argument("--pipeline", default="ads")
    parser.add_argument("--port", type=int, default=0, help="on loopback; by default, any that is free")
    parser.add_argument("--visitors", type=int, help="play this many simulated visitors, and stop")
    arguments = parser.parse_args()
    try:
        bandit = Bandit(arguments.brokers, arguments.pipeline)
    except KafkaException as error:
        sys.exit(f"Kafka at {arguments.brokers} did not answer: {error.args[0].str()}")
    with closing(bandit), AdServer(arguments.port, bandit) as server, suppress(KeyboardInterrupt):
        print(f"Serving on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
        if arguments.visitors is None:
            server.serve_forever()
        else:
            play_visitors(server, arguments.visitors)


if __name__ == "__main__":
    main()
