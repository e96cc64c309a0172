"""Stream learners and drift detectors. The names in `__all__` are public; the submodules are not.

They load when one is first used, because the file reader shares `core/values` and must not need numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thalweg.models.public import *  # noqa: F403
else:

    def __getattr__(name):
        if name != "__all__" and not name[:1].isupper():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("thalweg.models.public"), name)

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
