"""Standard input, progress, Ctrl-C, completion and a quick start, in real processes."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.processes import THALWEG, environment, thalweg
from thalweg.workers.replay.interrupts import uninterrupted


def rows(count):
    return "a,b,y\n" + "".join(f"{n * 7 % 10},{n % 3},k{n * 7 % 10 > 4}\n" for n in range(count))


def test_ctrl_c_gives_the_results_so_far_and_whole_files(tmp_path):
    flags = ["--json", "--out", tmp_path, "--save-state", tmp_path / "state"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([THALWEG, "replay", "-", *flags], text=True, env=environment(), **pipes) as process:
        # More than the pipe and the reader hold, so that the write ends only when rows have been replayed.
        process.stdin.write(rows(200_000))
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        result, errors = json.loads(process.stdout.read()), process.stderr.read()
    assert result["interrupted"]
    predictions = list(map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines()))
    assert 0 < len(predictions) == result["rows"] < 200_000
    assert errors.endswith("no state was saved\n")
    assert not list(tmp_path.glob("state*"))


def test_out_never_overwrites_the_file_behind_standard_input(tmp_path):
    table, lines = tmp_path / "drift.jsonl", '{"a": 1, "class": "p"}\n' * 3
    table.write_text(lines)
    command = [THALWEG, "replay", "-", "--out", tmp_path]
    with table.open("rb") as file:
        result = subprocess.run(command, stdin=file, capture_output=True, text=True, env=environment())
    assert (result.returncode, table.read_text()) == (2, lines)
    assert f"would overwrite {table}" in result.stderr


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_out_never_overwrites_a_file_that_may_feed_a_pipe(tmp_path, name):
    table, lines = tmp_path / "drift.jsonl", '{"a": 1, "class": "p"}\n' * 3
    table.write_text(lines)
    command = [THALWEG, "replay", name, "--out", tmp_path]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, env=environment())
    assert (result.returncode, table.read_text(), list(tmp_path.iterdir())) == (2, lines, [table])
    assert f"would overwrite {table}, which the pipe may" in result.stderr
    table.write_text("")
    result = subprocess.run(command, input=lines, capture_output=True, text=True, env=environment())
    assert (result.returncode, len((tmp_path / "predictions.jsonl").read_text().splitlines())) == (0, 3)


def test_ctrl_c_waits_for_the_end_of_a_step():
    done = []

    def step():
        with uninterrupted():
            signal.raise_signal(signal.SIGINT)
            done.append(True)

    with pytest.raises(KeyboardInterrupt):
        step()
    assert done
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_terminal_shows_rate_and_time_left(tmp_path):
    (tmp_path / "table.csv").write_text(rows(20_000))
    screen, terminal = pty.openpty()
    command, shown = [THALWEG, "replay", tmp_path / "table.csv"], b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment(TERM="xterm")):
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
            while part := file.read(4096):
                shown += part
    assert re.search(rb"20,000 rows, [\d,]+ a second.*\d:\d\d", shown)


def test_ids_and_keys_reach_the_outputs(tmp_path):
    lines = ["order,day,shop,a,y", "A,31 Jan 2024,n,1,p", "B,1 Feb 2024,s,2,q", "A,2 Feb 2024,n,3,q"]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    result = thalweg("replay", tmp_path / "table.csv", "--id", "order", "--key", "shop", "--out", tmp_path)
    predictions = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    assert [(event["id"], event["key"]) for event in predictions] == [("A", "n"), ("B", "s")]
    assert "Rows that repeat an id are ignored, as a worker ignores them: 1." in result.stderr


def test_only_a_run_that_compiles_says_so(tmp_path):
    code = """
from thalweg.cli.start import announcing_compilation
from thalweg.workers.engine.waiting import id_chains
with announcing_compilation():
    id_chains.compile_kernels()
"""
    runs = [
        subprocess.run(
            [sys.executable, "-c", code],
            capture_output=True,
            check=True,
            env=environment(NUMBA_CACHE_DIR=str(tmp_path)),
        )
        for _ in range(2)
    ]
    assert [run.stderr.count(b"compiling") for run in runs] == [1, 0]


def test_help_loads_neither_numba_nor_pyarrow():
    imported = thalweg("replay", "--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in imported
    assert not re.search(r"\| +(numba|pyarrow)$", imported, re.MULTILINE)


def test_the_shell_completes_flags():
    asked = {"_THALWEG_COMPLETE": "complete_bash", "COMP_WORDS": "thalweg replay --date", "COMP_CWORD": "2"}
    assert thalweg(**asked).stdout.split() == ["--date-order"]
