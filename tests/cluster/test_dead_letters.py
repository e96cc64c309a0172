"""`thalweg dead-letters`, on letters from a worker and on some that no worker would write."""

import base64
import json
import tracemalloc
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.forked import Command
from thalweg.schemas import DeadLetter
from thalweg.workers.kafka.remote.letter_ids import LetterIds


def start(deployment, *arguments):
    return Command("dead-letters", *arguments, "-c", deployment.config_file)


def run(deployment, *arguments):
    return start(deployment, *arguments, "--json").json()


def letter(deployment, offset, use="features", **changes):
    place = {"topic": deployment.topic(use), "partition": 0, "offset": offset}
    fields = {"id": f"r{offset}", "key": None, "reason": "wrong_type", "message": "why", "source_key": None}
    fields |= {"event_id": f"{use}-{offset}", "value": b"{}", "truncated": False}
    return msgspec.json.encode(DeadLetter(**place | fields | changes))


def serve(deployment):
    def is_done():
        return deployment.committed("features") == deployment.ends("features")

    with Command("worker", "-c", deployment.config_file) as worker:
        worker.while_running(is_done, "the features")
        worker.stop()


def test_refused_records_are_served_once_the_limits_are_raised(deployment):
    deployment.configure(max_record_bytes=1000, max_features=2, drift="off")
    deployment.create("features", 3)
    wide = json.dumps({"id": "wide", "features": {"a": 1, "b": 2, "c": 3}}).encode()
    large = json.dumps({"id": "large", "features": {"a": 1}, "note": "x" * 2000}).encode()
    for partition, value in ((2, wide), (1, large), (0, b"{bad"), (0, None)):
        deployment.send("features", value, key=b"\xffkey", partition=partition)
    serve(deployment)
    reasons = {"too_many_features": 1, "too_large": 1, "invalid_json": 1, "empty": 1}
    assert run(deployment, "list")["by_reason"] == reasons
    assert run(deployment, "resend", "--reason", "too_large")["skipped"] == {"too_large": 1}

    deployment.configure(drift="off")
    assert run(deployment, "resend", "--all", "--dry-run")["sent"] == 3
    assert deployment.count("features") == 4
    assert run(deployment, "resend", "--all") == {"sent": 3, "skipped": {"empty": 1}, "dry_run": False}
    copies = {(r.partition(), r.key(), r.value()) for r in deployment.records("features") if r.headers()}
    assert copies == {(2, b"\xffkey", wide), (1, b"\xffkey", large), (0, b"\xffkey", b"{bad")}
    assert run(deployment, "resend", "--all")["skipped"] == {"empty": 1, "already_resent": 3}
    assert deployment.count("features") == 7

    serve(deployment)
    assert sorted(event["id"] for event in deployment.events("predictions")) == ["large", "wide"]
    # The record that is still bad has a second letter now, and only that one is sent.
    assert run(deployment, "resend", "--reason", "invalid_json")["sent"] == 1
    assert run(deployment, "resend", "--id", "wide", "--again")["sent"] == 1


def test_what_could_do_harm_is_not_resent(deployment):
    for use in ("features", "control", "other", "dead-letters"):
        deployment.create(use)
    deployment.send("features", b"deleted", b"another record")
    deployment.truncate("features", 1)
    deployment.send(
        "dead-letters",
        letter(deployment, 0, truncated=True, value=b"del"),
        letter(deployment, 1, truncated=True, value=b"of a topic since recreated"),
        letter(deployment, 2, reason="quarantined", partition=7),
        letter(deployment, 0, "control"),
        letter(deployment, 0, "other"),
    )
    skipped = {"truncated": 2, "quarantined": 1, "command": 1, "not_an_input": 1}
    assert run(deployment, "resend", "--all") == {"sent": 0, "skipped": skipped, "dry_run": False}
    assert [deployment.count(use) for use in ("features", "control", "other")] == [2, 0, 0]

    assert start(deployment, "resend", "--reason", "quarantined").wait().stdout == "Sent: 1.\n"
    assert "Skipped 1: resent before" in start(deployment, "resend", "--reason", "quarantined").wait().stdout


def test_the_list_filters_counts_repeats_once_and_keeps_bytes_as_text(deployment):
    deployment.create("dead-letters", 2)
    earlier = datetime.now(UTC) - timedelta(hours=2)
    hostile = b"\x1b]0;title\x07\xff\r\n" + "\x9b2J\u202e".encode()
    deployment.send(
        "dead-letters", letter(deployment, 0), timestamp=int(earlier.timestamp()) * 1000, partition=1
    )
    deployment.send("dead-letters", letter(deployment, 1, "labels"), b"junk", None, partition=0)
    deployment.send("dead-letters", *[letter(deployment, 2, id="\x1b[2J", reason="empty", value=hostile)] * 2)

    def ids(*flags):
        return [found["id"] for found in run(deployment, "list", *flags)["dead_letters"]]

    newest = run(deployment, "list", "--limit", 1)
    assert (newest["total"], base64.b64decode(newest["dead_letters"][0]["value"])) == (3, hostile)
    assert ids("--reason", "wrong_type") == ["r0", "r1"]
    assert ids("--reason", "wrong_type", "--since", "1h") == ["r1"]
    assert ids("--topic", deployment.topic("labels")) == ["r1"]
    assert ids("--record", f"{deployment.topic('features')}:0:0") == ["r0"]

    shown = start(deployment, "list").wait()
    assert shown.stdout.replace("\n", "").isprintable()
    assert r"\x1b]0;title\x07\xff\r\n\x9b2J\u202e" in shown.stdout
    assert shown.stdout.startswith(f"{earlier:%Y-%m-%dT%H:%M:%SZ}  {deployment.topic('features')}:0:0  id r0")
    assert "passed over: 2" in shown.stderr
    assert "did you mean 'wrong_type'" in start(deployment, "list", "--reason", "wrongtype").wait().stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("list", "has never run here"),
        ("resend", "give either --all, or filters"),
        ("resend --all --id 1", "give either --all, or filters"),
        ("list --since yesterday", "--since is 'yesterday'"),
        ("list --topic other", "has no input topic 'other'"),
        ("resend --record 17", "give topic:partition:offset"),
    ],
)
def test_a_mistake_is_explained(deployment, line, words):
    assert words in start(deployment, *line.split()).wait(2).stderr


def test_the_ids_of_a_flood_of_letters_take_little_memory_and_stay_apart():
    ids = LetterIds()
    tracemalloc.start()
    try:
        assert all(ids.add(f"dead-letter-t-0-{offset}") for offset in range(20_000))
        assert tracemalloc.get_traced_memory()[0] < 20_000
    finally:
        tracemalloc.stop()
    others = ["dead-letter-t-1-7", "dead-letter-t-0-07", "dead-letter-t-0-20000", "dead-letter-t-0-", ""]
    assert [ids.add(event_id) for event_id in others * 2] == [True] * 5 + [False] * 5
    ids.remove("dead-letter-t-0-7")
    assert [f"dead-letter-t-0-{offset}" in ids for offset in (6, 7, 8)] == [True, False, True]
