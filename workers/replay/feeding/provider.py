"""Plays the provider for a pipeline that buys features, from the cells of the table."""

from collections.abc import Sequence
from typing import Any

import msgspec

from thalweg.models.core.values.reading import InputError
from thalweg.schemas.acquisition import Answer, Costs, read_price
from thalweg.schemas.money import MILLIONTHS
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.parts import pack_parts, unpack_parts
from thalweg.workers.engine.core.rows import Origin
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.acquire.program import AcquisitionProgram
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.error_costs import error_bill
from thalweg.workers.replay.feeding.row_events import RowEvent
from thalweg.workers.replay.feeding.topics import send_events


class Provider:
    """It answers at once, so each case is decided before the next row. An empty cell is a null.

    A twin of the engine is given every cell, to show what buying everything would have gained.
    """

    def __init__(self, engine: Engine) -> None:
        self.cells: dict[int, dict[str, Any]] = {}  # those withheld from the rows in hand, by number
        self.twin = Engine.restore(unpack_parts(pack_parts(engine.save(everything=True))))
        if not engine.settings.acquisition.forget_on_drift:
            quiet = msgspec.structs.replace(engine.settings, drift="off")
            self.twin.process(Framer(quiet, []).settings_frame())
        self._scores_before = self.twin.scores()
        self._card_before = self.twin.scorecard()
        self._failure: str | None = None
        for served in (engine, self.twin):
            assert isinstance(served.program, AcquisitionProgram)
            served.program.on_start = self._serve

    def finish_batch(self, events: Sequence[RowEvent]) -> None:
        for _ in send_events(self.twin, list(map(self._with_everything, events))):
            pass
        for event in events:  # The next row may have been read already.
            if event.label is None:
                del self.cells[event.row]
        if self._failure is not None:
            raise UsageError(self._failure)

    def everything(self) -> dict[str, Any]:
        scores, costs = self.twin.scores(), self.twin.settings.costs
        scores.subtract(self._scores_before)
        card = self.twin.scorecard()
        card.subtract(self._card_before)
        summary = card.summary()
        return {
            **{name: summary[name] for name in ("log_loss", "auc", "average_precision")},
            "accuracy": scores.accuracy,
            "balanced_accuracy": scores.balanced_accuracy,
            "kappa": scores.kappa,
            "mean_features_read": float(len(costs)),
            "mean_cost": _price_of_everything(costs) / MILLIONTHS,
            **error_bill(scores, self.twin.settings),
        }

    def _serve(self, program: AcquisitionProgram, name: str, origin: Origin) -> None:
        cells = self.cells[origin.offset]
        while (feature := program.awaited(name)) is not None:
            try:
                program.take_answer(Answer(id=origin.id, feature=feature, value=cells[feature]), name)
            except InputError as refusal:
                self._failure = self._failure or f"row {origin.offset} does not fit the model: {refusal}"
                return

    def _with_everything(self, event: RowEvent) -> RowEvent:
        if event.label is not None:
            return event
        whole = msgspec.json.decode(event.value)
        whole["features"] |= self.cells[event.row]
        return msgspec.structs.replace(event, value=msgspec.json.encode(whole))


def _price_of_everything(costs: Costs) -> int:
    """In the cheapest order."""
    total, surcharges = 0, dict[str, int]()
    for name, given in costs.items():
        cost, group, later = read_price(name, given)
        total += later
        if group is not None:
            surcharges[group] = min(cost - later, surcharges.get(group, cost))
    return total + sum(surcharges.values())
