"""Scores a table's predictions against all of its labels, although the engine is given only some."""

from collections import Counter, OrderedDict, defaultdict
from itertools import count

from thalweg.models.core.values.reading import as_text
from thalweg.models.core.vocabulary import stack_rows
from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.rows import NO_ANSWER, Row
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.classification import Classification
from thalweg.workers.engine.learning.key_model import TASKS
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.learning.task import ANSWER, Task
from thalweg.workers.engine.scoring.scoreboard import Scoreboard
from thalweg.workers.engine.scoring.scorecard import Scorecard


class FullScores:
    """It has tasks and a scoreboard of its own, so that no label can reach the model through it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, settings = engine, engine.settings
        self.scoreboard = Scoreboard()
        self.scoreboard.configure(as_text(settings.positive_label), settings.segments)
        self._tasks: dict[str | None, Task] = defaultdict(lambda: TASKS[settings.task](None, self.scoreboard))
        self._waiting: OrderedDict[int, tuple[Row, dict[str, str | None]]] = OrderedDict()
        self._steps = count()

    def add_row(self, answered: Row, prediction: Prediction) -> None:
        task, model = self._tasks[answered.key], self._engine.models[answered.key]
        row = Row(answered.origin, answered.key, answered.arrived, b"", served=answered.served)
        if isinstance(task, Classification):
            row.served = None  # It goes by the places of the engine's scoreboard.
            for label in prediction.probabilities:
                if label not in task.targets:
                    task.add_class(label)
            if prediction.label is not None:
                row.answer = task.targets.get(prediction.label, NO_ANSWER)
                row.served = task.pack_one([prediction.probabilities.get(name, 0.0) for name in task.labels])
        task.follow([row], [ANSWER])
        segments = {
            feature: model.values_of(feature, stack_rows([answered.values], model.row_bytes // 8))[0]
            for feature in self.scoreboard.segment_features
        }
        self._waiting[row.origin.offset] = row, segments
        if len(self._waiting) > self._engine.settings.max_pending:
            self._waiting.popitem(last=False)

    def add_label(self, number: int, given: str) -> list[tuple[Row, str | float]]:
        """Return the row of this number with its label, if it waits. Refuse a label as the engine would."""
        if number not in self._waiting:
            return []
        row, segments = self._waiting.pop(number)
        task, settings, queue = self._tasks[row.key], self._engine.settings, self.scoreboard.queue
        label = task.read(given, settings)
        target = task.targets[label] if label in task.targets else task.admit(label, settings)
        task.score([row], [target], task.follow([row], [target]))
        queue.steps.append(next(self._steps))
        for feature, value in segments.items():
            queue.segments[feature].append(value)
        self.scoreboard.tidy()
        return [(row, task.labels_of([target])[0])]

    def scores(self) -> Scores:
        total = Scores()
        for task in self._tasks.values():
            total.add(task.scores())
        return total

    def scorecard(self) -> Scorecard:
        card = self.scoreboard.card()
        card.task, card.labels = self._engine.settings.task, self.label_counts()
        return card

    def label_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for task in self._tasks.values():
            counts.update(task.label_counts())
        return counts
