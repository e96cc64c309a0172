from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.acquisition_feed import AcquisitionFeed
from thalweg.models.acquisition.ufodt import Ufodt
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine

PLANNED = Path(__file__).with_name("v5-ufodt")


@pytest.fixture(params=["v1-ufodt"])
def samples(request):
    return Path(__file__).with_name(request.param)


def test_a_saved_model(samples):
    model = Ufodt.from_bytes((samples / "ufodt.model").read_bytes())
    ill, well = 2 * (6 / 7) * (1.5 / 2) * (2 / 3), 3 * (1 / 4) * (0.5 / 3) * (1 / 4)
    row = {"fever": 39, "sugar": 6, "type": "B"}
    assert model.predict_proba_one(row) == pytest.approx(
        {True: ill / (ill + well), False: well / (ill + well)}
    )
    assert model.decide(row).cost == Decimal("13.44")


def test_a_saved_pipeline_with_an_open_case(samples):
    feed = AcquisitionFeed()
    feed.engine = engine = Engine.restore(unpack_parts((samples / "cases.state").read_bytes()))
    feed.now, feed._offsets = engine.now, [1000] * 4
    asked = engine.program.awaited("open")
    while asked:
        asked = feed.answer("open", asked, 0.9)
    assert [(event.label, sorted(event.read), event.cost) for event in feed.predictions] == [
        ("true", ["a", "b"], "3.5")
    ]
    feed.label("unlabelled", True)
    assert engine.models[None].catalogue.learner.n_learned == 13
    feed.command("rollback", "twelve")
    assert (engine.models[None].catalogue.learner.n_learned, engine.pending) == (12, 1)


def test_a_saved_model_that_plans():
    model = Ufodt.from_bytes((PLANNED / "ufodt.model").read_bytes())
    rows = [{"fever": 39, "sugar": 6, "type": "B"}, {"fever": 37, "sugar": 5, "type": "A"}, {}]
    assert [model.predict_one(row) for row in rows] == [True, False, "refer"]


def test_a_saved_pipeline_with_a_batch_of_queries_out():
    feed = AcquisitionFeed()
    feed.engine = engine = Engine.restore(unpack_parts((PLANNED / "cases.state").read_bytes()))
    feed.now, feed._offsets = engine.now, [1000] * 4
    while asked := engine.program.awaited("open"):
        feed.answer("open", asked, 0.9)
    assert [(event.label, sorted(event.read), event.incomplete) for event in feed.predictions] == [
        ("true", ["a", "b"], [])
    ]
    assert engine.models[None].catalogue.learner.memory.n_rows == 12


def test_a_saved_pipeline_keeps_its_policy_at_an_upgrade(samples):
    feed = AcquisitionFeed()
    feed.engine = Engine.restore(unpack_parts((samples / "cases.state").read_bytes()))
    assert feed.engine.settings.acquisition.pause_after is None
    feed.configure(drift="off")
    assert (feed.engine.settings.policy, feed.engine.settings.acquisition.pause_after) == ("ec2", 5)
