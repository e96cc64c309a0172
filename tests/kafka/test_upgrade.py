"""A pipeline that the latest release has run goes on under the present code, on Apache Kafka.

Each story is lived twice, with the upgrade and without any stop, and the two must end alike.
"""

import json
import random
import subprocess
from contextlib import closing, contextmanager
from decimal import Decimal

import pytest

from tests.support.artifacts import ring_artifact, ring_rows
from tests.support.deployment import Deployment
from tests.support.processes import environment, thalweg_json, wait_until
from tests.support.release import MissingReleaseError, install_release
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.engine.scoring.scorecard import Scorecard

pytestmark = pytest.mark.timeout(900)  # The first test may have to compile the release's kernels.

ROWS = ring_rows(1200, seed=0)
# After a kill, some records may be journalled again. They are counted, and applied once.
INCIDENTAL = {"pipeline", "event_id", "time", "as_of", "shadow_since", "promoted_at", "records_redelivered"}
# The release stored only a trial's totals, so the window of its recent labels starts at another place.
INCIDENTAL |= {"recent_labels", "recent_accuracy", "recent_rival_accuracy"}
# It kept no probabilities, so what is made of those starts afresh.
INCIDENTAL |= {*Scorecard().summary(), "evidence", "significant"} - {"positive_label"}
INCIDENTAL |= {
    prefix + name
    for prefix in ("", "recent_")
    for name in ("log_loss", "rival_log_loss", "rare_labels", "found", "rival_found", "finds_too_few")
}


class Unbroken:
    """A pipeline of the present code. Each sending is journalled before the next, which fixes their order."""

    def __init__(self, deployment):
        self.deployment = deployment
        self.worker = None
        self.shown = None  # what `show` says at the story's end
        self._inputs = set()

    def start(self, **settings):
        # The upgraded pipeline names no model, and must keep the release's default.
        named = {"model": "plastic-a"} if type(self) is Unbroken else {}
        self.deployment.configure(snapshot_interval="1h", partitions=1, **named | settings)
        self._start_worker()

    def snapshot(self):
        """In a story, what follows this is only in the journal when the release is killed."""

    @contextmanager
    def upgrade(self):
        """In a story, what is sent within this finds no worker."""
        yield

    def shadow(self, file):
        self.deployment.run("model", "shadow", file)

    def send(self, use, events):
        self._inputs.add(use)
        self.deployment.send(use, *events)
        if self.worker.process.poll() is None:
            self._wait_for_journal()

    def outputs(self, use):
        """Each event once, in order. A repeat must have the same bytes."""
        distinct = dict.fromkeys(record.value() for record in self.deployment.records(use))
        events = list(map(json.loads, distinct))
        assert len({event["event_id"] for event in events}) == len(events), f"a repeat in {use} differs"
        return events

    def wait_for(self, use, count):
        return wait_until(lambda: len(found := self.outputs(use)) >= count and found, f"{count} {use}")

    def _start_worker(self, program=None):
        self.worker = self.deployment.start_worker(program=program)

    def _frames(self):
        return {item.offset(): decode_frame(item.value()) for item in self.deployment.records("journal")}

    def _wait_for_journal(self):
        last = {(self.deployment.topic(use), self.deployment.count(use) - 1) for use in self._inputs}

        def journalled():
            return {
                (frame.sources[source].topic, offset)
                for frame in self._frames().values()
                for source, offset in zip(frame.records.sources, frame.records.offsets, strict=True)
            }

        wait_until(lambda: last <= journalled(), "the journal")


class Upgraded(Unbroken):
    """A pipeline of the release, until that is killed or stopped."""

    def __init__(self, deployment, release, killed):
        super().__init__(deployment)
        self._release, self._killed = release, killed
        self.topics = None  # those that the release left

    def snapshot(self):
        self.worker.stop()
        self._start_worker()

    @contextmanager
    def upgrade(self):
        self.worker.kill() if self._killed else self.worker.stop()
        saved = self.deployment.committed("journal")[0]
        unsaved = [frame for offset, frame in self._frames().items() if offset >= saved and frame.records]
        assert (saved > 0, bool(unsaved)) == (True, self._killed)
        self.topics = set(self.deployment.admin.list_topics(timeout=30).topics)
        yield
        self._release = None
        self._start_worker()
        assert f"serving from journal offset {saved} " in self.worker.log
        self._wait_for_journal()

    def shadow(self, file):
        command = [*self._release, "model", "shadow", file, "-c", self.deployment.config_file]
        subprocess.run(command, env=environment(), check=True)

    def _start_worker(self):
        super()._start_worker(self._release)


def features(start, stop):
    return [{"id": n, "features": ROWS[n][0]} for n in range(start, stop)]


def labels(start, stop):
    return [{"id": n, "label": ROWS[n][1]} for n in range(start, stop)]


def label_late(pipeline):
    """Rows wait both in the snapshot and in the frames after it, and so does a label that came early."""
    pipeline.send("features", features(0, 400))
    pipeline.send("labels", labels(50, 300))
    pipeline.snapshot()
    pipeline.send("features", [*features(400, 700), b"{bad"])
    pipeline.send("labels", [*labels(300, 600), *labels(1199, 1200)])
    pipeline.wait_for("predictions", 700)
    with pipeline.upgrade():
        pipeline.send("features", features(700, 900))
    pipeline.send("labels", [*labels(0, 50), *labels(600, 900)])


def tree(pipeline):
    pipeline.start()
    label_late(pipeline)
    finish_rows(pipeline)


def artifact_in_shadow(pipeline):
    artifact, file = ring_artifact("embedding"), pipeline.deployment.config_file.with_name("ring.artifact")
    file.write_bytes(artifact.to_bytes())
    pipeline.start()
    pipeline.shadow(file)
    label_late(pipeline)
    pipeline.send("control", [{"command": "promote"}])
    predictions = finish_rows(pipeline)
    assert [event.get("artifact") for event in predictions] == [None] * 900 + [artifact.name] * 300


def finish_rows(pipeline):
    pipeline.send("features", [*features(900, 1200), *features(10, 11)])
    pipeline.send("labels", [*labels(900, 1199), *labels(60, 61)])
    predictions = pipeline.wait_for("predictions", 1200)
    pipeline.worker.stop()
    assert [event["id"] for event in predictions] == list(map(str, range(1200)))
    shown = pipeline.shown = pipeline.deployment.run("model", "show")
    counted = {name: shown["counters"][name] for name in ("rows", "labels_learned", "labels_early")}
    assert (counted, shown["pending"]) == ({"rows": 1200, "labels_learned": 1200, "labels_early": 1}, 0)
    assert (shown["counters"]["rows_repeated"], shown["counters"]["labels_repeated"]) == (1, 1)
    assert shown["counters"]["dead_letters"] == {"invalid_json": 1}
    return predictions


def ufodt(pipeline):
    """At the upgrade, cases wait for answers and decided ones for labels."""
    cases = answered = 0

    def open_cases(stop):
        nonlocal cases
        pipeline.send("features", [{"id": n, "features": {}} for n in range(cases, stop)])
        cases = stop

    def answer_queries():
        def each_case_is_decided_or_asks():
            return len(pipeline.outputs("predictions")) + len(pipeline.outputs("queries")) - answered == cases

        nonlocal answered
        wait_until(each_case_is_decided_or_asks, "the queries")
        asked = [(query["id"], query["feature"]) for query in pipeline.outputs("queries")[answered:]]
        pipeline.send("answers", [{"id": n, "feature": f, "value": ROWS[int(n)][0][f]} for n, f in asked])
        answered += len(asked)

    # The upgraded pipeline names no policy, and must keep the release's.
    named = {"policy": "ec2"} if type(pipeline) is Unbroken else {}
    pipeline.start(model="ufodt", costs={"x": 1, "y": 2}, acquisition={"answer_wait": "1h"}, **named)
    open_cases(300)
    answer_queries()
    pipeline.send("labels", labels(0, 250))
    open_cases(350)
    pipeline.snapshot()
    answer_queries()
    open_cases(400)
    with pipeline.upgrade():
        pipeline.send("labels", labels(250, 300))
    for _ in "xy":
        answer_queries()
    pipeline.send("labels", labels(300, 400))
    predictions = pipeline.wait_for("predictions", 400)
    pipeline.worker.stop()
    assert sorted(int(event["id"]) for event in predictions) == list(range(400))
    shown = pipeline.shown = pipeline.deployment.run("model", "show")
    assert (shown["labels_learned"], shown["pending"], shown["counters"]["answers"]) == (400, 0, answered)


def budget(pipeline):
    """At the upgrade, money is reserved for decisions whose outcomes have not come.

    The requests have a field that the release ignored, and whose name has since got a meaning.
    """

    def request(start, stop):
        pipeline.send("requests", [{"id": n, "eligible": ["gold"]} for n in range(start, stop)])

    def settle(start, stop):
        arms = [decision["arm"] for decision in pipeline.wait_for("decisions", stop)]
        rewards = {n: random.Random(n).random() < {"a": 0.2, "b": 0.7}[arms[n]] for n in range(start, stop)}
        pipeline.send(
            "outcomes", [{"id": n, "reward": int(won), "cost": "0.25"} for n, won in rewards.items()]
        )

    arms = {"a": {"max_cost": 1}, "b": {"max_cost": 1}}
    # The upgraded pipeline names no policy, and must keep the release's.
    named = {"policy": "published"} if type(pipeline) is Unbroken else {}
    pipeline.start(model="omega-ucb", budget=1000, arms=arms, spending={"outcome_wait": "1h"} | named)
    request(0, 200)
    settle(20, 150)
    pipeline.snapshot()
    request(200, 400)
    settle(150, 300)
    with pipeline.upgrade():
        request(400, 500)
    settle(0, 20)
    request(500, 600)
    settle(300, 600)
    pipeline.worker.stop()
    assert [event["id"] for event in pipeline.outputs("decisions")] == list(map(str, range(600)))
    shown = pipeline.shown = pipeline.deployment.run("budget", "show")
    assert (Decimal(shown["spent"]), Decimal(shown["reserved"]), shown["pending"]) == (150, 0, 0)


def comparable(value):
    """Events, or what `show` says, without the fields that differ between any two runs."""
    if isinstance(value, dict):
        gained = ("incomplete", [])  # The release's predictions lack this field.
        kept = (item for item in value.items() if item[0] not in INCIDENTAL and item != gained)
        return {name: comparable(item) for name, item in kept}
    return list(map(comparable, value)) if isinstance(value, list) else value


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    try:
        return install_release(tmp_path_factory.mktemp("release"))
    except MissingReleaseError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("story", "outputs", "ending"),
    [
        (tree, ["predictions"], "killed"),
        (tree, ["predictions"], "stopped"),
        (artifact_in_shadow, ["predictions"], "killed"),
        (ufodt, ["queries", "predictions"], "killed"),
        (budget, ["decisions"], "killed"),
    ],
)
def test_an_upgrade_loses_nothing(deployment, release, tmp_path, story, outputs, ending):
    upgraded = Upgraded(deployment, release, killed=ending == "killed")
    story(upgraded)
    assert set(deployment.admin.list_topics(timeout=30).topics) == upgraded.topics
    deployment.run("record", "--out", tmp_path / "recording")
    verdict = thalweg_json("replay", tmp_path / "recording", "--verify")["verification"]
    assert verdict["passed"]
    assert verdict["matched"] >= sum(len(upgraded.outputs(use)) for use in outputs)

    (tmp_path / "twin").mkdir()
    with closing(Deployment(deployment.brokers, tmp_path / "twin")) as twin:
        story(unbroken := Unbroken(twin))
        for use in outputs:
            assert comparable(upgraded.outputs(use)) == comparable(unbroken.outputs(use))
    assert comparable(upgraded.shown) == comparable(unbroken.shown)
