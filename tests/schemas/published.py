"""The JSON Schemas of the events. `python -m tests.schemas.published` writes them to schemas/json."""

from pathlib import Path
from typing import Any

import msgspec

from thalweg import schemas
from thalweg.schemas.acquisition import Answer, Query
from thalweg.schemas.budget import Alert, BudgetCommand, Decision, Outcome, Request
from thalweg.schemas.events import ControlEvent, DeadLetter, DriftEvent, FeatureEvent, LabelEvent, Prediction
from thalweg.schemas.training import Example, JobRequest, JobStatus

FOLDER = Path(schemas.__file__).with_name("json")

EVENTS_BY_TOPIC: dict[str, Any] = {
    "features": FeatureEvent,
    "labels": LabelEvent,
    "control": ControlEvent,
    "predictions": Prediction,
    "drift": DriftEvent,
    "dead-letters": DeadLetter,
    "label-requests": schemas.LabelRequest,
    "queries": Query,
    "answers": Answer,
    "requests": Request,
    "decisions": Decision,
    "outcomes": Outcome,
    "alerts": Alert,
    "budget-control": BudgetCommand,
    "examples": Example,
    "jobs": JobRequest | JobStatus,
}


def schema_text(topic: str) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    text = msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(EVENTS_BY_TOPIC[topic])))
    # JSON Schema's patterns are JavaScript's, which spells these anchors otherwise.
    return text.decode().replace(r"\\A", "^").replace(r"\\Z", "$") + "\n"


if __name__ == "__main__":
    for name in EVENTS_BY_TOPIC:
        (FOLDER / f"{name}.schema.json").write_text(schema_text(name), encoding="utf-8")
