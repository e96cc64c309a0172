"""A backlog of cases, answers and labels for a pipeline that can buy twelve numeric features."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
from sklearn.datasets import load_breast_cancer

from benchmarks.cluster import Bench
from tests.support.deployment import Deployment
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Source
from thalweg.workers.engine.engine import Engine

SETTINGS: dict[str, Any] = {"model": "ufodt", "costs": {f"f{n}": 1 for n in range(12)}}
USES = ("features", "answers", "labels")
_CASES_AT_ONCE = 200


def conversation(size: int) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield about `size` events in runs of one use. An engine is asked, so each answer fits its query."""
    engine, offsets = Engine(EngineSettings(**SETTINGS)), dict.fromkeys(USES, 0)
    X, y = load_breast_cancer(return_X_y=True)
    rows, rng = (
        [dict(zip(SETTINGS["costs"], row, strict=False)) for row in X.tolist()],
        np.random.default_rng(0),
    )

    def ask(use: str, events: list[dict[str, Any]]) -> list[Any]:
        count, values = len(events), list(map(msgspec.json.encode, events))
        places = list(range(offsets[use], offsets[use] + count))
        offsets[use] += count
        records = Records([0] * count, places, [0] * count, [0] * count, [None] * count, values)
        frames = Framer(engine.settings, [Source(use, use, "", 0)]).frames(records, 0)
        return [query for _, frame in frames for query in engine.process(frame).queries]

    while sum(offsets.values()) < size:
        picks = rng.integers(len(y), size=_CASES_AT_ONCE).tolist()
        cases = {f"r{number}": pick for number, pick in enumerate(picks, offsets["features"])}
        use, events = "features", [{"id": case, "features": {}} for case in cases]
        while events:
            yield use, events
            queries, use = ask(use, events), "answers"
            events = [
                {"id": q.id, "feature": q.feature, "value": rows[cases[q.id]][q.feature]} for q in queries
            ]
        events = [{"id": case, "label": str(y[pick])} for case, pick in cases.items()]
        yield "labels", events
        ask("labels", events)


def acquisition_backlog(
    bench: Bench, size: int
) -> tuple[Deployment, tuple[str, ...], int, Callable[[], None]]:
    """Each run of events has a timestamp of its own, so the sequencer restores their order."""
    deployment = bench.deployment(**SETTINGS)
    for use in USES:
        deployment.create(use)
    producer, sent = deployment.producer(**{"queue.buffering.max.messages": 0}), dict.fromkeys(USES, 0)
    first_timestamp = round(time.time() * 1000) - size // 10
    for number, (use, events) in enumerate(conversation(size)):
        for event in events:
            value = msgspec.json.encode(event)
            producer.produce(deployment.topic(use), value, event["id"], timestamp=first_timestamp + number)
        sent[use] += len(events)
        producer.poll(0)
    assert producer.flush(300) == 0

    def check() -> None:
        counters = deployment.run("model", "show")["counters"]
        assert counters["labels_learned"] == deployment.count("predictions") == sent["features"]
        assert counters["answers"] == deployment.count("queries") == sent["answers"]

    return deployment, USES, sum(sent.values()), check
