"""Arrays that many keys share, in which each has the row of its seat."""

from typing import Any

from numpy.typing import NDArray


def make_room(pooled: NDArray[Any], seat: int) -> None:
    """It grows in place, so no view of it may be kept."""
    if seat >= len(pooled):
        pooled.resize((seat + seat // 4 + 1, pooled.shape[1]), refcheck=False)
