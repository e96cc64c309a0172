"""What a replay's report needs to know of its course, in memory that hardly grows with the stream."""

import heapq
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from thalweg.models.trees.export import Node
from thalweg.schemas.config.kinds import ACQUIRE, SPEND
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import DriftEvent
from thalweg.schemas.money import MILLIONTHS
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.programs.spend.totals import Totals
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.engine.scoring.sheet import LOSS_UNIT
from thalweg.workers.replay.asking.full_scores import FullScores
from thalweg.workers.replay.budgets.spending import count_decisions
from thalweg.workers.replay.endings import Endings, Ends, spell_ends

# Readings are this share of the stream so far apart, so a billion rows take under 3,000.
_SPACING = 1 / 150
_LEAST_STEP = 4
_EVENTS_KEPT_OF_A_KIND = 100
_FEATURES_KEPT = 6


class Reading(NamedTuple):
    """Totals since the replay began. A budget pipeline's rows are its decisions."""

    rows: float = 0
    labelled: float = 0
    hits: float = 0
    majority_hits: float = 0
    no_change_hits: float = 0
    spent: float = 0
    reward: float = 0
    scored: float = 0
    log_loss: float = 0
    constant_log_loss: float = 0
    # Of a regression.
    error: float = 0
    constant_error: float = 0
    no_change_error: float = 0
    intervals: float = 0
    covered: float = 0


class Drift(NamedTuple):
    weight: tuple[float, float]  # its impact and its severity
    number: int
    event: DriftEvent
    features_named: int
    ends: Ends

    @property
    def ending(self) -> str:
        return spell_ends(self.ends)


class FinalTree(NamedTuple):
    labels_learned: int
    key: str | None
    nodes: list[Node]


class Story:
    """Each engine is given to `begin`, then its outputs to `add`, and last it is given to `finish`."""

    def __init__(self) -> None:
        self.settings = EngineSettings()
        self.engines = 0
        self.readings = [Reading()]
        self.scores, self.card = Scores(), Scorecard()
        self.markers: set[tuple[str, float]] = set()  # a kind of drift, and the rows at a reading
        self.drift_counts: Counter[str] = Counter()
        self.drifted_features: Counter[str] = Counter()
        self.recurring: Counter[str] = Counter()  # by first feature; no other field counts these events
        self.bought: Counter[str] = Counter()  # features, or arms
        self.tree: FinalTree | None = None
        self._weightiest: dict[str, list[Drift]] = {"input": [], "performance": []}
        self._endings = Endings()
        self._engine: Engine | None = None
        self._full_scores: FullScores | None = None
        self._offset = np.zeros(len(Reading._fields))
        self._spent_on_features = 0.0

    @property
    def step(self) -> int:
        """How many rows may pass before the next reading. One costs time for each model or budget."""
        program = self._engine.program if self._engine else None
        keys = len(program.accounts.by_key) if isinstance(program, BudgetProgram) else 0
        models = len(self._engine.models) if self._engine else 0
        return max(_LEAST_STEP, int(self.readings[-1].rows * _SPACING), keys, models)

    @property
    def drifts(self) -> list[Drift]:
        """The weightiest new events of each kind, highest impact first."""
        return sorted((drift for kept in self._weightiest.values() for drift in kept), reverse=True)

    def begin(self, engine: Engine, full_scores: FullScores | None = None) -> None:
        self._engine, self._full_scores = engine, full_scores
        self.engines += 1
        self._offset = np.subtract(self.readings[-1], self._totals(engine))

    def add(self, outputs: Outputs) -> None:
        assert self._engine is not None
        if self._engine.settings.kind is ACQUIRE:
            for prediction in outputs.predictions:
                self.bought.update(prediction.read or ())
                self._spent_on_features += float(prediction.cost or 0)
        self.bought.update(decision.arm for decision in outputs.decisions if decision.arm is not None)
        # Half a step, since a batch of events has labels among its rows.
        if 2 * (_rows(self._engine) + self._offset[0] - self.readings[-1].rows) >= self.step:
            self._read(self._engine)
        for event in outputs.drifts:
            self._add_drift(event)

    def finish(self, engine: Engine, scores: Scores, card: Scorecard) -> None:
        self.scores.add(scores)
        self.card.add(card)
        self._read(engine)
        self.settings, self._engine = engine.settings, None
        model = max(engine.models.values(), key=lambda model: model.labels_learned, default=None)
        most = self.tree.labels_learned if self.tree else 0
        if model and model.labels_learned > most and (nodes := model.tree_nodes()) is not None:
            self.tree = FinalTree(model.labels_learned, model.key, list(nodes))

    def _read(self, engine: Engine) -> None:
        self.readings.append(Reading(*(self._offset + self._totals(engine)).tolist()))

    def _totals(self, engine: Engine) -> Reading:
        if isinstance(engine.program, BudgetProgram):
            totals = Totals().add(engine.program.accounts.by_key.values())
            return Reading(_rows(engine), spent=totals.spent_ever / MILLIONTHS, reward=totals.reward)
        scores, scoreboard = engine.scores(), engine.labelled_program.shared.scoreboard
        if self._full_scores is not None:
            scores, scoreboard = self._full_scores.scores(), self._full_scores.scoreboard
        if scores.values is not None:
            totals_of_values, (error, of_constant, of_latest) = (
                scores.values.totals,
                scores.values.absolute_errors(),
            )
            return Reading(
                _rows(engine),
                scores.labelled,
                scored=totals_of_values.scored,
                error=error,
                constant_error=of_constant,
                no_change_error=of_latest,
                intervals=totals_of_values.intervals,
                covered=totals_of_values.covered,
            )
        hits = scores.hits, scores.majority_hits, scores.no_change_hits
        scored, loss, constant_loss, _ = scoreboard.sums().tolist()
        losses = scored, loss / LOSS_UNIT, constant_loss / LOSS_UNIT
        return Reading(_rows(engine), scores.labelled, *hits, self._spent_on_features, 0, *losses)

    def _add_drift(self, event: DriftEvent) -> None:
        ends = self._endings.add(event)
        if event.recurring:
            self.recurring[event.features[0].name] += 1
            return
        self.markers.add((event.kind, self.readings[-1].rows))
        self.drift_counts[event.kind] += 1
        self.drifted_features.update(feature.name for feature in event.features)
        shortened = msgspec.structs.replace(event, features=event.features[:_FEATURES_KEPT])
        kept, weight = self._weightiest[event.kind], (event.impact or 0.0, event.severity)
        heapq.heappush(kept, Drift(weight, self.drift_counts.total(), shortened, len(event.features), ends))
        if len(kept) > _EVENTS_KEPT_OF_A_KIND:
            heapq.heappop(kept)


def _rows(engine: Engine) -> int:
    return count_decisions(engine.counts()) if engine.settings.kind is SPEND else engine.counters.rows
