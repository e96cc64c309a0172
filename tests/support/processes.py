"""Runs the `thalweg` command as a user would."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from tests.support.forking import Forked

THALWEG = str(Path(sys.executable).with_name("thalweg"))


def environment(**variables):
    return {name: value for name, value in os.environ.items() if name != "THALWEG_BROKERS"} | variables


def _may_fork():
    """Benchmarks start processes from nothing, and so does a test that sets variables or a program."""
    return "PYTEST_CURRENT_TEST" in os.environ or "THALWEG_SOAK" in os.environ


def thalweg(*arguments, timeout=280, **variables):
    if variables or not _may_fork():
        command, options = [THALWEG, *map(str, arguments)], {"capture_output": True, "text": True}
        return subprocess.run(command, env=environment(**variables), timeout=timeout, **options)
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = Forked(arguments, environment(), out, err)
        try:
            return subprocess.CompletedProcess(
                arguments, process.wait(timeout), out.read_text(), err.read_text()
            )
        finally:
            process.kill()


def thalweg_json(*arguments):
    result = thalweg(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def wait_until(condition, what, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


def probe(port, path):
    """Return the status and the text with which a worker answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Worker:
    def __init__(
        self, config_file, log_file, flags=(), program=None, command="worker", prepare=None, **variables
    ):
        self._log_file = log_file
        arguments = [command, "-c", config_file, *map(str, flags)]
        with log_file.open("wb") as log:
            if program is None and _may_fork():
                self.process = Forked(arguments, environment(**variables), log_file, log_file, prepare)
            else:
                arguments = [*(program or [THALWEG]), *arguments]
                self.process = subprocess.Popen(
                    arguments, stdout=log, stderr=log, env=environment(**variables)
                )

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.process.poll() is not None, repr(text), 240)
        assert self.log.count(text) >= times, self.log
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
