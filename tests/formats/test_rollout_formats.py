from pathlib import Path

import pytest

from tests.engine.test_foreign_events import avro
from tests.engine.test_rollout import upload
from tests.formats.make_rollout_samples import SCHEMA
from tests.support.feed import FEATURES, Feed
from thalweg.models.embeddings.artifact import Artifact
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine

IN_THE_RING = {"x": 1.0, "y": 0.5, "side": "right"}


@pytest.fixture(params=["v1-rollout"])
def samples(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def feed(samples):
    feed = Feed()
    feed.engine = Engine.restore(unpack_parts((samples / "rollout.state").read_bytes()))
    feed.now, feed._offsets = feed.engine.now, [1000] * 3
    return feed


def artifacts(feed):
    return {item["role"]: item for item in feed.engine.program.slots([])["artifacts"]}


def test_the_artifact_serves_a_record_of_the_saved_schema_and_can_be_rolled_back(feed):
    serving = artifacts(feed)["serving"]
    feed.send(FEATURES, avro(SCHEMA, {"id": "first", "features": IN_THE_RING}))
    feed.command("rollback")
    feed.features("second", IN_THE_RING)
    assert (serving["kind"], feed.predictions[0].label) == ("embedding", "in")
    assert [(item.artifact, item.model_version) for item in feed.predictions] == [
        (serving["name"], 2),
        (None, 3),
    ]


def test_the_trial_goes_on_and_the_shadow_can_be_promoted(feed):
    feed.label("waiting", "in")
    shadow = artifacts(feed)["shadow"]
    assert (shadow["kind"], shadow["labels"]) == ("student", 121)
    feed.command("promote")
    feed.features("next", IN_THE_RING)
    assert (artifacts(feed)["serving"]["kind"], feed.predictions[0].label) == ("student", "in")


def test_the_upload_can_be_finished(feed, samples):
    artifact = Artifact((samples / "unfinished.artifact").read_bytes())
    upload(feed, artifact, lambda events: events[2:])
    assert (artifacts(feed)["shadow"]["name"], feed.dead_letters) == (artifact.name, [])
