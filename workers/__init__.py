"""The engine and the Kafka workers that run it. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thalweg.workers.replay.from_frame import Backtest, backtest

__all__ = ["Backtest", "backtest"]


def __getattr__(name: str) -> object:
    """Every command imports this package, and most must start without the models."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from thalweg.workers.replay import from_frame

    return getattr(from_frame, name)
