"""Readies the process to run engines."""

from threadpoolctl import threadpool_limits

from thalweg.models.drift import detector
from thalweg.models.trees import learner


def prepare_kernels() -> None:
    """Compile or load every kernel, and pin BLAS to one thread, without which results could vary."""
    learner.compile_kernels()
    detector.compile_kernels()
    threadpool_limits(1)
