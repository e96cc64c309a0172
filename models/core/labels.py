"""Callers' label objects in, class numbers out, and back."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.values.reading import InputError, as_text

Label = Any
SavedLabel = tuple[Literal["str", "bool", "int", "float"], str]

MAX_CLASSES = 1000

_READERS: dict[str, Callable[[str], Label]] = {"str": str, "bool": "true".__eq__, "int": int, "float": float}


class LabelSpace:
    """Numbers the classes as they appear. A class is its `as_text`, and keeps its first object."""

    def __init__(self) -> None:
        self.objects: list[Label] = []
        self.numbers: dict[str, int] = {}

    def number(self, label: Label) -> int:
        try:
            text = as_text(label)
        except InputError as error:
            raise InputError(error.reason, f"label: {error}") from None
        if text is None:
            raise InputError("missing_label", "a label is missing: leave that row out, or only predict it")
        number = self.numbers.get(text)
        if number is None:
            if len(self.objects) >= MAX_CLASSES:
                raise InputError(
                    "too_many_classes",
                    f"label {text[:40]!r} would be class {MAX_CLASSES + 1}: is y a quantity or an id?",
                )
            number = self.numbers[text] = len(self.objects)
            # 0 and False are different classes but one dictionary key, so the later one goes by its text.
            self.objects.append(text if label in self.objects else label)
        return number

    def number_all(self, labels: Sequence[Label] | NDArray[Any]) -> NDArray[np.int32]:
        if not isinstance(labels, np.ndarray) or labels.dtype == object:
            return np.array([self.number(label) for label in labels], np.int32)
        distinct, first_rows, positions = np.unique(labels, return_index=True, return_inverse=True)
        numbers = np.empty(len(distinct), np.int32)
        for position in np.argsort(first_rows):
            numbers[position] = self.number(distinct[position].item())
        return numbers[positions]

    def look_up(self, numbers: NDArray[np.int32]) -> NDArray[Any]:
        """The labels, in their own dtype where they share one. Class -1 is None."""
        if (numbers >= 0).all() and {type(label) for label in self.objects} in ({int}, {float}, {bool}):
            return np.array(self.objects)[numbers]
        return np.array([*self.objects, None], object)[numbers]

    def truncate(self, n_classes: int) -> None:
        while len(self.objects) > n_classes:
            self.objects.pop()
            self.numbers.popitem()

    def save(self) -> list[SavedLabel]:
        return [_saved(label, text) for label, text in zip(self.objects, self.numbers, strict=True)]

    def restore(self, saved: Iterable[SavedLabel]) -> Self:
        for type_name, text in saved:
            self.number(_READERS[type_name](text))
        return self


def _saved(label: Label, text: str) -> SavedLabel:
    if isinstance(label, str):
        return "str", text
    if isinstance(label, bool | np.bool_):
        return "bool", text
    return "int" if isinstance(label, Integral) else "float", text
