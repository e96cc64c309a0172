"""The latest release, taken from git and run on this interpreter, to upgrade from and to measure against.

`python -m tests.support.release` only fills the cache with its kernels.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.data import ROOT

COMMIT = "f38cbac"
_COMPILER = "tests/support/preloaded.py"
_PATHS = ("cli", "models", "schemas", "workers", _COMPILER)

# The checkout is installed too, so this makes sure that none of it runs in place of the release.
_MAIN = """
import os, sys
import thalweg.cli.main, thalweg.workers.kafka.worker
for name, module in list(sys.modules.items()):
    if name.startswith("thalweg."):
        assert module.__file__.startswith(os.environ["PYTHONPATH"]), f"{module} is not the release's"
thalweg.cli.main.main()
"""


class MissingReleaseError(Exception):
    pass


def install_release(folder):
    """Unpack it and compile its kernels. Return the program that stands for its `thalweg`."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", "--prefix=thalweg/", COMMIT, *_PATHS], capture_output=True
    )
    if archive.returncode:
        raise MissingReleaseError(
            f"git cannot give release {COMMIT} ({archive.stderr.decode().strip()}): "
            "use a clone with its history, or run `git fetch --unshallow`"
        )
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    python = ["env", f"PYTHONPATH={Path(folder).resolve()}", sys.executable, "-P"]
    subprocess.run([*python, Path(folder, "thalweg", _COMPILER)], check=True)
    return [*python, "-c", _MAIN]


if __name__ == "__main__":
    # Without the release there is nothing to compile, and its tests say why.
    with tempfile.TemporaryDirectory() as scratch, suppress(MissingReleaseError):
        install_release(scratch)
