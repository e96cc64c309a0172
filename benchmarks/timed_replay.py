"""The `thalweg` command, followed by a line with the CPU seconds that it spent in the models."""

import atexit
import time
from collections.abc import Callable

from thalweg.cli.main import main
from thalweg.cli.start import loading

seconds = 0.0


def timed(method: Callable) -> Callable:
    def call(*arguments: object, **options: object) -> object:
        global seconds
        started = time.process_time()
        result = method(*arguments, **options)
        seconds += time.process_time() - started
        return result

    return call


def time_the_models() -> None:
    """Not before the kernels are loaded, which is done by calling the models."""
    from thalweg.models.drift.detector import InputDetector
    from thalweg.models.drift.errors import ErrorDetector
    from thalweg.models.trees.learner import TreeLearner

    TreeLearner.run = timed(TreeLearner.run)
    InputDetector.update = timed(InputDetector.update)
    ErrorDetector.update = timed(ErrorDetector.update)


with loading():
    from thalweg.cli.commands import replay_request

prepare_kernels = replay_request.prepare_kernels
replay_request.prepare_kernels = lambda settings: (prepare_kernels(settings), time_the_models())
atexit.register(lambda: print(seconds))
main()
