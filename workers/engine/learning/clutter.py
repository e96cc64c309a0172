"""Features, classes and ids that look like accidents, as the log and `thalweg model show` report them."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Any

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core import doubts
from thalweg.workers.engine.core.rows import Counters
from thalweg.workers.engine.learning.key_model import KeyModel, Shared
from thalweg.workers.engine.learning.newcomers import UNUSED_ROWS
from thalweg.workers.engine.waiting.join import Join

RARE_BELOW = 3  # labels
_MANY = 20
_LABELS_TO_JUDGE = 500  # Before that, the classes of any problem with hundreds of them are rare.
_RECORDS_PER_LOOK, _RECORDS_PER_KEY, _KEYS_PER_NOVELTY = 1000, 400, 20
_NAMES_SHOWN = 3

_HELD = (
    "holding back {}: each is ignored until it has come in {:,} rows (min_feature_rows), or is declared in "
    "feature_types"
)
_UNUSED = (
    "{} were in none of the latest {:,} rows, but slow down every row: "
    "`thalweg model forget --unused-features` removes them"
)
_RARE = (
    "{} have come only once or twice. If ids are sent as labels, stop that, and remove them with "
    "`thalweg model forget --rare-labels`"
)
_FULL = (
    "a model has reached max_classes, {:,}, so the labels of any new class are refused: "
    "`thalweg model forget` makes room"
)


def some(names: Collection[str], noun: str) -> str:
    """Such as "5,000 features ('a', 'b', 'c', …)"."""
    shown = [repr(name[:40]) for name in nsmallest(_NAMES_SHOWN, names)] + ["…"] * (len(names) > _NAMES_SHOWN)
    plural = "" if len(names) == 1 else "es" if noun.endswith("s") else "s"
    return f"{len(names):,} {noun}{plural} ({', '.join(shown)})"


@dataclass
class Clutter:
    """Of any number of keys and shards."""

    settings: EngineSettings
    features: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    unused: set[str] = field(default_factory=set)
    labels: Counter[str] = field(default_factory=Counter)
    most_classes: int = 0
    values: doubts.SeenValues = field(default_factory=doubts.SeenValues)
    strays: tuple[int, str] | None = None

    def add(self, models: Iterable[KeyModel]) -> "Clutter":
        for model in models:
            self.features.update(model.column_names)
            self.held.update(model.newcomers.held)
            self.unused.update(model.column_names[column] for column in model.unused_columns())
            self.labels.update(model.task.label_counts())
            self.most_classes = max(self.most_classes, len(model.task.labels))
            self.values.add_categories(model.features)
        return self

    def add_shard(self, counters: Counters, join: Join) -> "Clutter":
        self.values.mistyped.update(counters.mistyped)
        waiting, label, row = join.strays()
        strays = waiting + counters.labels_unmatched
        joined = counters.labels_learned + counters.labels_while_frozen - counters.rows_defaulted
        if label and row and strays >= max(_MANY, 10 * (joined + join.labels_held)):
            self.strays = strays, doubts.describe_strays(strays, label, row, self.settings)
        return self

    @property
    def rare(self) -> list[str]:
        """A class without any label is there because a trained model or a prior names it."""
        return [label for label, count in self.labels.items() if 0 < count < RARE_BELOW]

    def summary(self) -> dict[str, Any]:
        return {
            "features": len(self.features),
            "classes": len(self.labels),
            "held_back_features": sorted(self.held),
            "unused_features": sorted(self.unused),
            "rare_labels": sorted(self.rare),
            "warnings": [text for _, text in self.concerns().values()],
        }

    def concerns(self) -> dict[str, tuple[int, str]]:
        """By cause, its size and a warning."""
        rare, rows, limit = self.rare, self.settings.min_feature_rows, self.settings.max_classes
        found = {}
        if self.held:
            found["held"] = len(self.held), _HELD.format(some(self.held, "new feature"), rows)
        if len(self.unused) >= _MANY:
            found["unused"] = len(self.unused), _UNUSED.format(some(self.unused, "feature"), UNUSED_ROWS)
        # A real long tail also has classes that are only a little commoner.
        middling = sum(RARE_BELOW <= count < _MANY for count in self.labels.values())
        if len(rare) >= max(_MANY, 10 * middling) and self.labels.total() >= _LABELS_TO_JUDGE:
            found["rare"] = len(rare), _RARE.format(some(rare, "class"))
        if self.most_classes >= max(_MANY, limit):
            found["full"] = 1, _FULL.format(limit)
        if self.strays:
            found["strays"] = self.strays
        found |= self.values.doubt_features(self.settings)
        return found | doubts.doubt_labels(self.labels, self.settings)


class ClutterWatch:
    """Tells the log of each cause once, and again when it has grown tenfold or has come back."""

    def __init__(self, shared: Shared, models: Collection[KeyModel], join: Join) -> None:
        self._join = join
        self._shared = shared
        self._models = models
        self._said: dict[str, int] = {}
        self._looked_at = 0

    def take(self) -> list[str]:
        """A look visits every key, so it waits for as many records, or new names, as make up for that."""
        shared, counters, n_keys = self._shared, self._shared.context.counters, len(self._models)
        records = counters.rows + counters.labels_learned + counters.labels_early
        records += sum(counters.mistyped.values())
        gap = min(_RECORDS_PER_LOOK, self._looked_at // 2 + 1)  # A wrong start is told early.
        is_due = records >= self._looked_at + gap + _RECORDS_PER_KEY * max(0, n_keys - 1)
        if not is_due and shared.novelties * _KEYS_PER_NOVELTY < n_keys:
            return []
        self._looked_at, shared.novelties = records, 0
        clutter = Clutter(shared.context.settings).add(self._models).add_shard(counters, self._join)
        for name in shared.context.known_categories:
            clutter.values.categories.pop(name, None)
        concerns = clutter.concerns()
        new = {cause: item for cause, item in concerns.items() if item[0] >= 10 * self._said.get(cause, 0)}
        self._said = {
            cause: size if cause in new else self._said[cause] for cause, (size, _) in concerns.items()
        }
        return [text for _, text in new.values()]
