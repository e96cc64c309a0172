"""Records and topics that broke other systems, on Apache Kafka."""

import base64
import json
import random
import time

import pytest

from tests.support.feed import BAD_VALUES, threshold_rows
from tests.support.processes import wait_until


def row(row_id, a=1.0):
    return {"id": row_id, "features": {"a": a}}


@pytest.mark.parametrize("labels_first", [False, True])
def test_the_join_over_a_backlog(deployment, labels_first):
    """A, B and D are learned once and C is late, even if the label topic was written long before."""
    deployment.configure(label_wait="1h")
    deployment.create("features")
    deployment.create("labels")
    start = int(time.time() * 1000) - 180 * 60_000
    script = [
        (0, "features", row("A")),
        (1, "features", row("B")),
        (2, "features", row("C")),
        (3, "labels", {"id": "B", "label": "b"}),
        (4, "labels", {"id": "D", "label": "d"}),
        (5, "features", row("D")),
        (6, "labels", {"id": "A", "label": "a"}),
        (7, "labels", {"id": "A", "label": "a"}),
        (63, "labels", {"id": "C", "label": "c"}),
    ]
    producer = deployment.producer()
    for minute, use, event in sorted(script, key=lambda step: labels_first and step[1] == "features"):
        deployment.send(use, event, producer=producer, timestamp=start + minute * 60_000)
    deployment.start_worker()
    deployment.wait_until_done()

    served = {event["id"]: list(event["probabilities"]) for event in deployment.events("predictions")}
    assert served == {"A": [], "B": [], "C": [], "D": ["b"]}
    engine = deployment.saved_engine()
    assert sorted(label for label, _ in engine.scores().confusion.elements()) == ["a", "b", "d"]
    counters = engine.counters
    assert (counters.labels_late, counters.labels_repeated, counters.rows_expired) == (1, 1, 1)


def test_every_label_joins_whatever_the_partitioners(deployment):
    deployment.create("features", 4)
    deployment.create("labels", 3)
    deployment.start_worker()
    default = deployment.producer(**{"compression.type": "zstd"})
    murmur = deployment.producer(partitioner="murmur2_random", **{"compression.type": "snappy"})
    for number, (features, label) in enumerate(threshold_rows(3000)):
        key = f"r{number}"
        default.produce(deployment.topic("features"), json.dumps({"id": key, "features": features}), key)
        murmur.produce(deployment.topic("labels"), json.dumps({"id": key, "label": label}), key)
    assert default.flush(60) == murmur.flush(60) == 0
    deployment.wait_until_done()

    engine = deployment.saved_engine()
    assert (engine.counters.labels_learned, engine.pending, deployment.count("predictions")) == (
        3000,
        0,
        3000,
    )


def test_the_commit_passes_tombstones_gaps_and_aborted_transactions(deployment):
    deployment.start_worker()
    producer = deployment.producer(**{"transactional.id": deployment.name})
    producer.init_transactions()
    for values, keep in [([row("first")], True), ([None], True), ([row("no")], False), ([row("last")], True)]:
        producer.begin_transaction()
        deployment.send("features", *values, producer=producer, key="k")
        producer.commit_transaction() if keep else producer.abort_transaction()
    producer.begin_transaction()
    deployment.send("features", row("nor this"), producer=producer)
    producer.abort_transaction()
    wait_until(lambda: deployment.count("features") == 10, "the last transaction marker")
    deployment.wait_until_done()

    assert deployment.committed("features") == {0: 10}
    assert [event["id"] for event in deployment.events("predictions")] == ["first", "last"]
    assert [(event["reason"], event["offset"]) for event in deployment.events("dead-letters")] == [
        ("empty", 2)
    ]


def test_each_bad_record_has_its_dead_letter_before_the_commit(deployment):
    deployment.start_worker()
    deployment.send("features", row("before") | {"label": "x"})
    deployment.wait_until_done()
    before = deployment.saved_engine().models[None].save()
    noise = random.Random(0).randbytes(1_030_000)  # Compression cannot shrink this one.
    bad = [*BAD_VALUES, (noise, "too_large"), (noise[:499_000], "too_deep")]
    deployment.send("features", *(value for value, _ in bad))
    deployment.wait_until_done()

    letters = deployment.events("dead-letters")
    assert [(event["offset"], event["reason"]) for event in letters] == [
        (offset, reason) for offset, (_, reason) in enumerate(bad, 1)
    ]
    for event, (value, reason) in zip(letters, bad, strict=True):
        assert event["truncated"] == (reason == "too_large")
        kept = None if event["value"] is None else base64.b64decode(event["value"])
        assert kept == (None if value is None else value[:500_000])
    assert deployment.saved_engine().models[None].save() == before
    deployment.send("features", row("after"))
    deployment.wait_until_done()
    assert [event["label"] for event in deployment.events("predictions")] == [None, "x"]
