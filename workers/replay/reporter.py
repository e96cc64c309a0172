"""How long work on a table or a recording tells its caller what happens."""

from collections.abc import Callable
from typing import NamedTuple


class Reporter(NamedTuple):
    warn: Callable[[str], None]
    reject: Callable[[str, str], None]  # the place of a row that cannot be used, and its problem
    progress: Callable[[float, int], None]  # the fraction done (0 if unknown), and the rows so far
