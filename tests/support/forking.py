"""Runs `thalweg` in a process of its own, but forked from one that has the modules and kernels loaded."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "tests.support.preloaded"])


def _main(arguments, variables, folder, out, err, prepare):
    from thalweg.cli.main import main

    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["thalweg", *arguments]
    if prepare:
        prepare()
    main()


class Forked:
    """The part of `subprocess.Popen` that the tests use. `out` and `err` are files to append to.

    The child calls `prepare` first.
    """

    def __init__(self, arguments, variables, out, err, prepare=None):
        self.args = list(map(str, arguments))
        out.touch()
        err.touch()
        self._process = _CONTEXT.Process(
            target=_main, args=(self.args, variables, Path.cwd(), out, err, prepare)
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self._process.kill()
