"""Stream learners and drift detectors. The names in `__all__` are public; the submodules are not."""

from thalweg.models.state import StateError

__all__ = ["StateError"]
