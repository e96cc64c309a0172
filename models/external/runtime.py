"""What the readers of the two formats have in common."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, Protocol

from thalweg.models.core.learner import Floats
from thalweg.models.core.state import UnknownModelError

Texts = Mapping[int, Sequence[str | None]]


class Runtime(Protocol):
    """The constructor takes a file's bytes, and raises a `StateError` that says why it cannot use them."""

    names: list[str] | None  # of its inputs, if the file has them
    takes_text: list[bool]  # for each input
    classes: list[str] | None  # if the file has them
    width: int  # how many numbers it gives for a row
    classifies: bool  # A classifier of width 1 gives the probability of the second of two classes.
    failure: str | None  # why the latest row that failed did so

    def predict(self, numbers: Floats, texts: Texts) -> Floats:
        """`numbers` has a column for each input, and `texts` those that take text. A failed row gives NaN."""


def load_library(name: str) -> Any:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        remedy = "install the extra `own-model`, as in pip install '.[own-model]'"
        if isinstance(error, OSError):
            remedy = "install the system's OpenMP library, which is libgomp1 on Debian"
        raise UnknownModelError(f"the model needs {name}, which does not load ({error}): {remedy}") from None


def shorten(message: object) -> str:
    text = " ".join(str(message).split())
    return text if len(text) <= 400 else f"{text[:200]} … {text[-200:]}"
