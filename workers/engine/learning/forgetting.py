"""The command `forget`: what it selects in a shard, and how all that refers to that is brought in line."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from thalweg.models.core.cut import Cut, Mask, renumbered
from thalweg.models.core.values.reading import InputError, as_text
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import Forgetting
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.clutter import Clutter, some
from thalweg.workers.engine.learning.key_model import KeyModel, Shared
from thalweg.workers.engine.learning.model_set import Model, ModelSet
from thalweg.workers.engine.scoring import served
from thalweg.workers.engine.waiting.join import Join


class Selection(NamedTuple):
    cuts: dict[str | None, Cut]  # by key, for the models that lose something
    held: dict[str | None, list[str]]  # by key, features that have no column
    features: set[str]
    labels: set[str]

    def __str__(self) -> str:
        named = ((self.features, "feature"), (self.labels, "class"))
        return " and ".join(some(names, noun) for names, noun in named if names)


def select(
    wish: Forgetting | None, models: Collection[KeyModel], waiting: Iterable[str], settings: EngineSettings
) -> Selection:
    """`waiting` are the labels that have come but are not learned yet, and would bring a class back."""
    if wish is None or wish == Forgetting():
        raise InputError("invalid_command", "forget needs the features or the labels to forget")
    if settings.task == "regression" and (wish.labels or wish.labels_like or wish.rare_labels):
        raise InputError("invalid_command", "a regression has no classes: roll back to undo wrong labels")
    clutter = Clutter(settings, labels=Counter(waiting)).add(models)
    labels = set(filter(_matcher(map(as_text, wish.labels), wish.labels_like), clutter.labels))
    if wish.rare_labels:
        labels |= set(clutter.rare) - {as_text(settings.positive_label), as_text(settings.default_label)}
    found, is_named = Selection({}, {}, set(), labels), _matcher(wish.features, wish.features_like)
    for model in models:
        unused, names = set(model.unused_columns() if wish.unused_features else ()), model.column_names
        columns = [column for column, name in enumerate(names) if column in unused or is_named(name)]
        classes = [number for number, label in enumerate(model.task.labels) if label in labels]
        if columns or classes:
            found.cuts[model.key] = Cut(columns, classes)
        if held := [name for name in model.newcomers.held if wish.unused_features or is_named(name)]:
            found.held[model.key] = held
        found.features.update(held, (names[column] for column in columns))
    return found


def _matcher(names: Iterable[str | None], patterns: Sequence[str]) -> Callable[[str], bool]:
    exact = set(names)
    return cache(lambda name: name in exact or any(fnmatchcase(name, pattern) for pattern in patterns))


def forget(chosen: Selection, model_set: ModelSet[Model], join: Join, shared: Shared) -> str:
    """Nothing may be queued. Return what to tell the operator."""
    models, cuts, afresh = model_set.everyone, chosen.cuts, 0
    join.drop_labels(chosen.labels)
    places = shared.scoreboard.forget(chosen.labels)
    cutters = {key: _row_cutter(cut, models[key]) for key, cut in cuts.items()}

    def revise(rows: list[Row]) -> None:
        for row in rows:
            if row.key in cutters:
                cutters[row.key](row)
            elif None in cutters:
                row.records = None  # The shared model's are among them.
        if not places.all():
            _cut_served(rows, places)

    if cuts or not places.all():
        join.revise_rows(revise)
        model_set.cut_checkpoints(cuts)
    for key, model in models.items():
        cut = cuts.get(key, Cut([], []))
        model.newcomers.forget(chosen.held.get(key, ()), len(cut.columns))
        model.task.forget(cut)
        afresh += key in cuts and not model.forget(cut)
    model_set.reconfigure()
    loss = f"; in {afresh:,} of {len(models):,} models, a learner could keep nothing and starts afresh"
    return f"forgot {chosen}{loss if afresh else ''}"


def _row_cutter(cut: Cut, model: KeyModel) -> Callable[[Row], None]:
    """Return what fits a waiting row to the model as it will be after the cut."""
    columns = cut.kept_columns(len(model.column_names))
    numbers = renumbered(cut.kept_classes(len(model.task.labels))).tolist()

    def fit(row: Row) -> None:
        row.records = None  # They are in a learner's own terms, and it can do without them.
        if cut.columns:
            row.values = np.frombuffer(row.values)[columns[: len(row.values) // 8]].tobytes()
        if cut.classes:
            row.answer, row.majority, row.previous = (
                numbers[n] for n in (row.answer, row.majority, row.previous)
            )
            row.likeliest = None if row.likeliest is None else numbers[row.likeliest]

    return fit


def _cut_served(rows: Sequence[Row], places: Mask) -> None:
    """Keep these of the scoreboard's places in the probabilities that the rows were served."""
    own = served.narrow([row.served for row in rows], places)
    # Every third entry of `rivals` is what a challenger served.
    others = iter(served.narrow([item for row in rows for item in (row.rivals or ())[2::3]], places))
    for row, packed in zip(rows, own, strict=True):
        row.served = packed
        if row.rivals:
            rivals: list[Any] = list(row.rivals)
            rivals[2::3] = [next(others) for _ in rivals[2::3]]
            row.rivals = tuple(rivals)
