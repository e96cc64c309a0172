"""`thalweg model show`, on engines that stand in for a pipeline's snapshots."""

from types import SimpleNamespace

import pytest

from tests.engine.test_rollout import upload
from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.artifacts import ring_artifact
from tests.support.feed import Feed
from thalweg.cli.reports.model_summary import print_description
from thalweg.schemas.config.pipelines import Config, PipelineConfig
from thalweg.workers.kafka.remote import models


@pytest.fixture
def show(monkeypatch, capsys):
    def run(*feeds):
        stored = SimpleNamespace(engine=lambda shard: feeds[shard].engine)
        monkeypatch.setattr(models, "StoredPipeline", lambda *_: stored)
        config = Config(pipelines={"p": PipelineConfig(key_field="site", shards=len(feeds))})
        found = models.describe(config, "p", None)
        print_description(found)
        return found, capsys.readouterr().out

    return run


def test_a_pipeline_that_buys_features_has_a_spend_and_open_cases_and_no_nodes(show):
    feed = AcquisitionFeed(acquisition={"confidence": 1})
    feed.teach(12)
    feed.decide("unlabelled", {"a": 0.9})
    assert feed.start("open")
    found, text = show(feed)
    assert float(found["spent"]) == sum(float(query.cost) for query in feed.queries)
    assert (found["open_cases"], found["pending"]) == (1, 1)
    assert f"Spent on features: {found['spent']}." in text
    assert "nodes" not in text + "".join(found)


def test_a_promotion_shows_whichever_shard_made_it(show):
    promoted = Feed()
    upload(promoted, ring_artifact("student"))
    promoted.command("promote")
    found, _ = show(promoted, Feed())
    assert found["model_version"] == 2
    assert [item["name"] for item in found["checkpoints"]] == ["before promotion"]
