"""A quick start for the commands that run models, or else a word on why it is slow."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg.cli.terminal import warn


@contextmanager
def loading() -> Iterator[None]:
    """For imports and kernels, which make many objects and no garbage. Looking for it slows the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(100_000)  # Rows that are done with are freed at once, and make no cycles.
        gc.enable()


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Numba raises this event only for a kernel that is not in its cache."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        given = False

        def on_start(self, _: Any) -> None:
            if not self.given:
                self.given = True
                warn("compiling for this machine, which can take a minute or two; later runs skip this")

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield
