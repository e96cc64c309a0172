"""A `thalweg` command that runs while the test goes on."""

import json
import subprocess
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

from tests.support.forking import Forked
from tests.support.processes import environment, wait_until


class Command:
    """A command that has been started. As a context manager, it is killed at the end."""

    def __init__(self, *arguments, **variables):
        self._folder = tempfile.TemporaryDirectory(prefix="thalweg-command-")
        weakref.finalize(self, self._folder.cleanup)  # Its own would warn, in whichever test runs then.
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        self._process = Forked(arguments, environment(**variables), self._out, self._err)
        self._started = time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait(self, status=0, seconds=120):
        """Expect this exit status, within `seconds` of the start."""
        with self, suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, self._started + seconds - time.monotonic()))
        assert self._process.poll() == status, f"status {self._process.poll()}: {self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def json(self, status=0):
        return json.loads(self.wait(status).stdout)

    def while_running(self, condition, what, pause=0.1):
        def is_met():
            assert self._process.poll() is None, self.stderr
            return condition()

        return wait_until(is_met, what, 240, pause)

    def stop(self):
        self._process.terminate()
        self._started = time.monotonic()
        return self.wait()
