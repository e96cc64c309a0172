"""The published JSON Schemas, against the types and against real events."""

import json

import msgspec
import pytest
from jsonschema import Draft202012Validator

from tests.schemas.published import EVENTS_BY_TOPIC, FOLDER, schema_text
from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.budget_feed import BudgetFeed
from tests.support.feed import FEATURES, Feed, threshold_rows
from thalweg.schemas import TopicNames, TrainingConfig


def validator(topic):
    return Draft202012Validator(json.loads((FOLDER / f"{topic}.schema.json").read_text(encoding="utf-8")))


def test_each_topic_has_a_file_that_matches_its_type():
    files = {
        path.name.removesuffix(".schema.json"): path.read_text(encoding="utf-8") for path in FOLDER.iterdir()
    }
    assert files == {topic: schema_text(topic) for topic in EVENTS_BY_TOPIC}, (
        "python -m tests.schemas.published"
    )
    assert {use.replace("_", "-") for use in TopicNames.__struct_fields__} - files.keys() == {
        "challenger-predictions",  # It has the events of the predictions.
        "journal",
        "snapshots",
    }
    for text in files.values():
        Draft202012Validator.check_schema(json.loads(text))


def test_what_the_engines_put_out_is_valid():
    tree, buyer, spender = Feed(explain=True, training=TrainingConfig()), AcquisitionFeed(), BudgetFeed()
    events = (
        {"id": n, "features": row | {"b": row["b"] + 5 * (n > 900)}, "label": label != (n > 1200)}
        for n, (row, label) in enumerate(threshold_rows(1500))
    )
    tree.apply([tree.record(FEATURES, event) for event in [*events, b"\xff"]])
    buyer.teach(5)
    spender.request("r")
    spender.outcome("r", reward=1, cost=1000)
    outputs = {
        "predictions": tree.predictions[::100] + buyer.predictions,
        "drift": tree.drifts,
        "dead-letters": tree.dead_letters,
        "examples": tree.examples[:5],
        "queries": buyer.queries,
        "decisions": spender.decisions,
        "alerts": spender.alerts,
    }
    for topic, found in outputs.items():
        assert found, topic
        for event in found:
            validator(topic).validate(json.loads(msgspec.json.encode(event)))


@pytest.mark.parametrize(
    ("topic", "event", "valid"),
    [
        ("features", {"id": 1, "features": {"a": None}, "more": 1}, True),
        ("features", {"id": 1}, False),
        ("labels", {"id": "r", "label": [1]}, False),
        ("control", {"command": "rollback", "name": "monday"}, True),
        ("control", {"command": "rollback", "name": "a/b"}, False),
        ("outcomes", {"id": "r", "cost": "0.5"}, True),
    ],
)
def test_an_input_is_judged_as_its_type_judges_it(topic, event, valid):
    assert validator(topic).is_valid(event) == valid
    if not valid:
        with pytest.raises(msgspec.ValidationError):
            msgspec.convert(event, EVENTS_BY_TOPIC[topic])
