"""`thalweg backup` and `thalweg restore`, on the same cluster and on another."""

import random
from contextlib import closing
from decimal import Decimal

import pytest

from tests.support.apache_kafka import ApacheKafka
from tests.support.deployment import Deployment
from tests.support.processes import thalweg, wait_until

WINDOWS = {
    "count": {"by": ["site", "card"], "window": "1d", "aggregate": "count"},
    "mean": {"by": ["site", "card"], "window": "1d", "aggregate": "mean", "of": "a"},
}
BLEND = {"partitions": 1, "shards": 2, "key_field": "site", "derived": WINDOWS, "explain": True}
TREE = {"model": "hoeffding", "partitions": 1}
BUDGET = {"model": "omega-ucb", "budget": 100, "arms": {"a": {"max_cost": 1}, "b": {"max_cost": 1}}}


def row(number):
    features = {"a": random.Random(number).random(), "card": f"c{number % 9}"}
    return {"id": number, "site": f"s{number % 4}", "time": 1_700_000_000 + number, "features": features}


def label(number):
    return {"id": number, "site": f"s{number % 4}", "label": row(number)["features"]["a"] > 0.5}


def feed(deployment, rows=(), labels=()):
    for use, events in (("features", map(row, rows)), ("labels", map(label, labels))):
        deployment.send(use, *events)
        deployment.wait_until_done([use])


def restore(deployment, file):
    return thalweg("restore", file, "-c", deployment.config_file)


def lose_state(deployment):
    deployment.workers[-1].stop()
    for use in ("journal", "snapshots"):
        deployment.delete(use)


def totals(deployment):
    deployment.wait_until_done()
    counters = deployment.run("model", "show")["counters"]
    return [counters[name] for name in ("rows", "labels_learned", "rows_repeated", "labels_repeated")]


def copy(source, target, use, skip=0, **settings):
    target.create(use, len(source.ends(use)), **settings)
    producer = target.producer()
    for record in source.records(use)[skip:]:
        place = {"partition": record.partition(), "timestamp": record.timestamp()[1]}
        producer.produce(target.topic(use), record.value(), record.key(), **place)
    assert producer.flush(60) == 0


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup"


@pytest.mark.long
def test_a_pipeline_that_moves_to_an_empty_cluster_predicts_as_one_that_stays(deployment, tmp_path, file):
    """Row 39. The labels of 200 waiting rows come after the move, and the windows span it."""
    deployment.configure(**BLEND)
    deployment.start_worker()
    feed(deployment, range(1000), range(800))
    deployment.run("backup", "--out", file)

    (folder := tmp_path / "second").mkdir()
    with ApacheKafka(folder) as kafka, closing(Deployment(kafka.address, folder, deployment.name)) as moved:
        moved.configure(**BLEND)
        assert restore(moved, file).returncode == 0
        moved.start_worker()
        answers = []
        for place in (deployment, moved):
            feed(place, range(1000, 1100), range(800, 1100))
            feed(place, range(1100, 1200))
            events = place.events("predictions")
            answers.append({e["id"]: e | {"event_id": None} for e in events if int(e["id"]) >= 1000})
        assert totals(moved) == [1200, 1100, 0, 0]
    stayed, went = answers
    assert (len(went), went) == (200, stayed)
    assert went["1199"]["derived"]["count"] > 30
    assert went["1199"]["labels_learned"] == 275


@pytest.mark.long
def test_copied_topics_are_refused_with_the_way_back_which_then_works(deployment, tmp_path, file):
    """Row 39. The copies of the inputs hold records from before the backup and from after it."""
    deployment.configure(**TREE)
    deployment.start_worker()
    feed(deployment, range(300), range(200))
    deployment.run("backup", "--out", file)
    feed(deployment, range(300, 400), range(200, 400))

    (folder := tmp_path / "copy").mkdir()
    with closing(Deployment(deployment.brokers, folder)) as copied:
        copied.configure(**TREE)
        for use in ("features", "labels", "journal"):
            copy(deployment, copied, use)
        copy(deployment, copied, "snapshots", **{"cleanup.policy": "compact"})
        refused = copied.start_worker(wait=False)
        assert (refused.process.wait(120) != 0, "thalweg restore" in refused.log) == (True, True), refused.log
        result = restore(copied, file)
        assert "before offset 300 are taken for copies" in result.stdout, result.stderr
        copied.start_worker()
        assert totals(copied) == [400, 400, 0, 0]
        assert sorted(int(event["id"]) for event in copied.events("predictions")) == list(range(300, 400))


def test_restore_refuses_a_living_pipeline_and_a_damaged_file_and_else_reads_on(deployment, file):
    deployment.configure(**TREE)
    deployment.start_worker()
    feed(deployment, range(300), range(200))
    deployment.run("backup", "--out", file)
    feed(deployment, range(300, 400), range(200, 400))
    refusal = restore(deployment, file)
    assert (refusal.returncode, "is alive here" in refusal.stderr) == (2, True)

    lose_state(deployment)
    checked = thalweg("check", "-c", deployment.config_file)
    assert (checked.returncode != 0, "`thalweg restore`" in checked.stdout) == (True, True), checked.stdout
    whole, damaged = file.read_bytes(), file.with_name("damaged")
    for data in (b"", whole[:-1], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:], whole + b"\n"):
        damaged.write_bytes(data)
        refusal = restore(deployment, damaged)
        assert (refusal.returncode, "Nothing was restored" in refusal.stderr) == (2, True), refusal.stderr
    assert deployment.ends("journal") is None

    assert "read the inputs that came later" in restore(deployment, file).stdout
    deployment.start_worker()
    wait_until(lambda: deployment.count("predictions") == 500, "the later rows to be answered again")
    wait_until(lambda: totals(deployment) == [400, 400, 0, 0], "the later labels", pause=1)
    assert len({event["event_id"] for event in deployment.events("predictions")}) == 400


def test_a_budget_is_charged_once_for_what_was_spent_after_the_backup(deployment, file):
    def spend(numbers):
        deployment.send("requests", *({"id": str(n)} for n in numbers))
        deployment.wait_until_done(["requests"])
        deployment.send("outcomes", *({"id": str(n), "reward": n % 2, "cost": 0.5} for n in numbers))
        deployment.wait_until_done(["outcomes"])

    deployment.configure(**BUDGET, partitions=1)
    deployment.start_worker()
    spend(range(20))
    deployment.run("backup", "--out", file)
    spend(range(20, 50))
    lose_state(deployment)
    assert restore(deployment, file).returncode == 0
    deployment.start_worker()
    spend(range(50, 60))

    account = deployment.run("budget", "show")
    assert (Decimal(account["spent"]), Decimal(account["reserved"])) == (30, 0)
    assert len({(event["event_id"], event["id"]) for event in deployment.events("decisions")}) == 60


@pytest.mark.long
def test_no_feature_is_bought_again_for_a_case_that_came_after_the_backup(deployment, tmp_path, file):
    """Case 4 is open at the backup. The pipeline comes back on its own inputs, and on a shifted copy."""

    def buy(place, cases, answered):
        place.send("features", *({"id": n, "features": {}} for n in cases))
        place.wait_until_done(["features"])
        place.send("answers", *({"id": n, "feature": "a", "value": n} for n in answered))
        place.wait_until_done(["answers"])

    settings = {"model": "ufodt", "costs": {"a": 1}, "partitions": 1}
    deployment.configure(**settings)
    deployment.start_worker()
    buy(deployment, range(5), range(4))
    deployment.run("backup", "--out", file)
    buy(deployment, range(5, 10), range(4, 10))
    lose_state(deployment)

    (folder := tmp_path / "copy").mkdir()
    with closing(Deployment(deployment.brokers, folder)) as copied:
        copied.configure(**settings)
        for use, skip in (("features", 2), ("answers", 2), ("queries", 0)):
            copy(deployment, copied, use, skip)
        for place, offsets in ((deployment, "5 to 9"), (copied, "3 to 7")):
            assert f"passes over offsets {offsets}" in restore(place, file).stdout
            place.start_worker()
            buy(place, range(10, 12), range(10, 12))
            assert sorted(int(query["id"]) for query in place.events("queries")) == list(range(12))
        assert [event["id"] for event in copied.events("predictions")] == ["4", "10", "11"]


@pytest.mark.long
def test_shards_are_multiplied_through_a_backup(deployment, file):
    """The backup has frames past its snapshots, rows wait, and more inputs come while no worker runs."""
    deployment.configure(**BLEND | {"shards": 1, "snapshot_interval": "1h"})
    deployment.start_worker()
    feed(deployment, range(500), range(300))
    deployment.send("features", *map(row, range(500, 600)))
    wait_until(lambda: len(deployment.events("predictions")) == 600, "the predictions")
    deployment.workers[-1].kill()
    deployment.run("backup", "--out", file)
    deployment.send("features", *map(row, range(600, 700)))

    deployment.configure(**BLEND | {"shards": 3})
    assert "is alive here" in restore(deployment, file).stderr
    for use in ("journal", "snapshots"):
        deployment.delete(use)
    assert restore(deployment, file).returncode == 0
    deployment.start_worker()
    deployment.start_worker()
    deployment.wait_until_done()
    feed(deployment, (), range(300, 700))
    feed(deployment, range(700, 704))
    assert totals(deployment) == [704, 700, 0, 0]
    events = deployment.events("predictions")
    assert len({str(event) for event in events}) == 704
    assert {it["labels_learned"] for it in events if int(it["id"]) >= 700} == {175}
    assert min(it["derived"]["count"] for it in events if int(it["id"]) >= 700) >= 19

    deployment.run("backup", "--out", file)
    deployment.configure(**BLEND | {"shards": 4})
    assert "can only be multiplied: set 3, 6" in restore(deployment, file).stderr
