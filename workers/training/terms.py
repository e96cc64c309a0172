"""The limits and errors that the parts of training share."""

from collections.abc import Callable

import msgspec

from thalweg.workers.errors import UsageError

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
MAX_INPUTS = 4096
MAX_CELLS = 32_000_000  # in any one matrix: 256 MB

Progress = Callable[[float, str], None]  # takes the fraction done, and what is being done


class TrainingError(UsageError):
    """The rows or the recipe cannot be trained on. The message gives the cause and a remedy."""
