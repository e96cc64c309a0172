from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.acquisition_feed import AcquisitionFeed
from thalweg.models.acquisition.ufodt import Ufodt
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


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
