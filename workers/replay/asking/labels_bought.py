"""What a replay's pipeline has asked for, and the scores that it would have shown from those labels."""

from collections import Counter
from typing import Any

from thalweg.schemas.money import write_money
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.labelled import LabelledProgram
from thalweg.workers.engine.learning.scores import Scores


class LabelsBought:
    """Each engine is given to `begin`, and then to `finish`. Only what happens in between counts."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._live, self._live_before = Scores(), Scores()
        self._policy: str | None = None

    def begin(self, engine: Engine) -> None:
        self._counts.subtract(_counts(engine))
        self._live_before = engine.scores()

    def finish(self, engine: Engine) -> None:
        self._counts.update(_counts(engine))
        if engine.settings.labelling is not None:
            self._policy, scores = engine.settings.labelling.policy, engine.scores()
            scores.subtract(self._live_before)
            self._live.add(scores)

    def summary(self) -> dict[str, Any]:
        if self._policy is None:
            return {}
        counts = dict(self._counts)
        spent = counts.pop("ever", 0)
        details = {"policy": self._policy, "spent": write_money(spent) if spent else None, "counters": counts}
        return {
            "labels_bought": counts["labels_requested"],
            "labelling": details | {"live_scores": self._live.rates()},
        }


def _counts(engine: Engine) -> dict[str, int]:
    if not isinstance(engine.program, LabelledProgram):
        return {}
    requester = engine.program.requester
    return requester.counts() | {"ever": requester.money(engine.now).get("ever", 0)}
