"""Runs one job in a process of its own, which can be ended at once and gives its memory back."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import msgspec

from thalweg.schemas.training import TrainingConfig
from thalweg.workers.training.terms import TrainingError


class _Order(msgspec.Struct):
    parent: int
    recipe: TrainingConfig
    examples: list[bytes]


class Answer(msgspec.Struct):
    artifact: bytes = b""
    result: dict[str, Any] | None = None
    error: str | None = None


class JobProcess:
    def __init__(self, recipe: TrainingConfig, examples: list[bytes]) -> None:
        # Files without a name vanish with a killed trainer, and unlike pipes they never fill up.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `end`)
        with tempfile.TemporaryFile() as order:
            order.write(msgspec.msgpack.encode(_Order(os.getpid(), recipe, examples)))
            order.seek(0)
            # Its own session keeps Ctrl-C from it, which would look like a failure of the job.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=order,
                stdout=self._output,
                start_new_session=True,
            )

    def answer(self) -> Answer | None:
        """None while it runs."""
        status = self._process.poll()
        if status is None:
            return None
        if status < 0:
            return Answer(error=f"signal {-status} ended the job; if memory ran out, lower max_rows")
        if status > 0:
            return Answer(error=f"the job crashed with status {status}; the trainer's log has the cause")
        self._output.seek(0)
        return msgspec.msgpack.decode(self._output.read(), type=Answer)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._output.close()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _work(order: _Order) -> Answer:
    from thalweg.workers.training.fitting.job import run_job
    from thalweg.workers.training.rows.examples import Examples
    from thalweg.workers.training.rows.recent import decode_examples

    space, labelled, refused = decode_examples(order.examples)
    try:
        result = run_job(Examples.of(space, labelled), order.recipe)
    except TrainingError as error:
        return Answer(error=str(error))
    return Answer(result.artifact.to_bytes(), result.summary() | {"rejected": refused})


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # so that a library's chatter cannot get into the answer
        order = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=_Order)
        threading.Thread(target=_end_with, args=(order.parent,), daemon=True).start()
        output.write(msgspec.msgpack.encode(_work(order)))
