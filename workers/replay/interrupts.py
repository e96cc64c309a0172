"""Ctrl-C, taken only between steps of the work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a Ctrl-C back until the end of the block. A second one ends the process at once."""
    is_main = threading.current_thread() is threading.main_thread()  # No other may set a handler.
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        yield
    finally:
        pressed = signal.signal(signal.SIGINT, signal.default_int_handler) is signal.SIG_DFL
    if pressed:
        raise KeyboardInterrupt
