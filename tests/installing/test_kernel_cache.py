"""The cache of compiled kernels, seen from fresh processes."""

import os
import shutil
import subprocess
import sys

import pytest

IMPORT = "from thalweg.models.core.compiled import kernel\n"
CALLER = f"{IMPORT}from sums.callee import inner\n@kernel\ndef outer():\n    return inner()\n"
PROGRAM = "from sums.caller import outer; print(outer(), 'cached' if outer.stats.cache_hits else 'compiled')"


def write_package(folder, answer):
    (folder / "sums").mkdir(parents=True, exist_ok=True)
    (folder / "sums/caller.py").write_text(CALLER)
    (folder / "sums/callee.py").write_text(f"{IMPORT}@kernel\ndef inner():\n    return {answer}\n")
    return folder


def run(folder, cache, temporary):
    variables = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(cache), "TMPDIR": str(temporary)}
    command = [sys.executable, "-B", "-c", PROGRAM]
    return subprocess.check_output(command, cwd=folder, env=variables, text=True).strip()


def test_the_cache_follows_the_sources_content_and_not_their_place_or_time(tmp_path):
    first, cache = write_package(tmp_path / "first", 1), tmp_path / "cache"
    assert run(first, cache, tmp_path) == "1 compiled"
    moved = shutil.copytree(first, tmp_path / "moved", copy_function=shutil.copyfile)
    assert run(moved, cache, tmp_path) == "1 cached"
    assert run(write_package(moved, 2), cache, tmp_path) == "2 compiled"


def test_an_edit_in_another_folder_runs_and_one_that_no_kernel_imports_compiles_nothing(tmp_path):
    """Each link from the caller to the constant is another form of import."""
    sources = {
        "caller.py": CALLER.replace("sums.callee import inner", "sums.far import (\n    inner,\n)"),
        "far/__init__.py": "from .callee import inner\n",
        "far/callee.py": f"{IMPORT}from sums.sizes import wide\n@kernel\ndef inner():\n    return wide.N\n",
        "sizes/wide.py": "import sums.sizes.unit as unit\nN = 10 * unit.N\n",
        "sizes/unit.py": "N = 1\n",
        "unused.py": "N = 1\n",
    }

    def run_after(edits):
        for name, text in edits.items():
            path = tmp_path / "sums" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return run(tmp_path, tmp_path / "cache", tmp_path)

    assert run_after(sources) == "10 compiled"
    assert run_after({"unused.py": "N = 2\n", "far/unused.py": "N = 2\n"}) == "10 cached"
    assert run_after({"far/callee.py": sources["far/callee.py"].replace(".N", ".N + 1")}) == "11 compiled"
    assert run_after({"sizes/unit.py": "N = 2\n"}) == "21 compiled"


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX file rights")
def test_without_a_writable_home_a_temporary_folder_serves_if_it_is_private(tmp_path):
    package = write_package(tmp_path / "package", 1)
    blocked = package / "sums/caller.py/cache"  # Not even root can make this folder.
    assert [run(package, blocked, tmp_path) for _ in range(2)] == ["1 compiled", "1 cached"]
    (tmp_path / f"thalweg-{os.getuid()}").chmod(0o777)
    assert run(package, blocked, tmp_path) == "1 compiled"
    assert not (package / "sums/__pycache__").exists()
