import csv
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch

from tests.support.artifacts import ring_rows
from thalweg.cli.terminal import reporting
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.transfer import network
from thalweg.workers.tables import Table
from thalweg.workers.training.rows.sampling import sample_table

QUICK = ("--embedding", "nystroem", "--dimension", 32)
MARKUP = '<script>alert("x")</script>'
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from thalweg.cli.main import main; main()"


def write(path, rows, names=("x", "y", "side", "class")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([names, *([*row.values(), label] for row, label in rows)])
    return path


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "ring.csv", ring_rows(600, 0))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "ring.safetensors"


def test_train_writes_the_artifact_that_it_describes(command, table, out):
    table.write_text(table.read_text() + "1,2\n3,4,left,\n")
    summary, errors = command("train", table, *QUICK, "--out", out, "--json")
    artifact = Artifact(out.read_bytes())
    assert (artifact.name, artifact.method) == (summary["artifact"], "nystroem")
    assert artifact.features.names == ["x", "y", "side"]
    assert set(artifact.features.categories[2]) == {"left", "right"}
    assert summary["test_accuracy"] == artifact.scores["test_accuracy"] > 0.9
    assert summary["complexity"] < summary["candidates"][0]["complexity"]
    assert (summary["rows"], summary["rejected"], summary["shuffled"]) == (600, 1, False)
    assert "rejected line 602" in errors
    assert f"Artifact {artifact.name} is nystroem" in command("train", table, *QUICK, "--out", out)[0]


def test_the_report_stands_alone_and_keeps_text_as_text(command, tmp_path, out, monkeypatch):
    monkeypatch.setattr(network, "_FEWEST_STEPS", 40)
    rows = [(row, MARKUP if label == "in" else label) for row, label in ring_rows(200, 0)]
    table, report = (
        write(tmp_path / "<b>.csv", rows, ("x", MARKUP, "side", "class")),
        tmp_path / "report.html",
    )
    command("train", table, "--student-width", 4, "--teacher-width", 8, "--out", out, "--report", report)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(report.read_text())
    assert texts.count(MARKUP) == 3
    assert "Training on <b>.csv" in texts
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert [found["src"][:18] for _, found in tags if "src" in found] == ["data:image/svg+xml"] * 4


def test_a_file_sorted_by_label_is_shuffled_unless_told_not_to(command, tmp_path, out):
    table = write(tmp_path / "sorted.csv", sorted(ring_rows(300, 0), key=lambda row: row[1]))
    summary, errors = command("train", table, *QUICK, "--out", out, "--json")
    assert summary["shuffled"]
    assert "sorted by label" in errors
    assert "sorted by label" in summary["warnings"][0]
    assert not command("train", table, *QUICK, "--out", out, "--no-shuffle", "--json")[0]["shuffled"]


def test_a_long_table_gives_stretches_from_all_over_in_order(tmp_path):
    path = write(tmp_path / "long.csv", (({"n": n}, n % 2) for n in range(20_000)), ("n", "class"))
    with Table(path) as table, reporting("Reading") as reporter:
        examples, total, _ = sample_table(table, 1000, 0, reporter)
    steps = np.diff(examples.rows[:, 0])
    assert (len(examples), total) == (1000, 20_000)
    assert steps.min() == 1
    assert np.count_nonzero(steps > 1) < 50
    assert steps.sum() > 16_000


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--target", "none"), "training needs labels"),
        (("--target", "x"), "a quantity or an id"),
        (("--privileged", "y"), "give a student width too"),
        (("--privileged", "sid", "--student-width", 4), "did you mean 'side'"),
        (
            ("--student-width", 4, *(f"--privileged={name}" for name in ("x", "y", "side"))),
            "no feature varies",
        ),
        (("--student-width", 9, "--teacher-width", 8), "widen the teacher"),
        (("--label-delay", 301), "twice as many rows"),
        (("--dimension", 10**6), "--dimension"),
        (("--device", "cuda"), "no CUDA device"),
        (("--out", "ring.csv"), "would overwrite"),
        (("--out", "absent/file"), "a folder that exists"),
        (("--report", "ring.csv"), "would overwrite"),
        (("--report", "ring.safetensors"), "the same file"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(command, table, out, monkeypatch, flags, cause):
    monkeypatch.chdir(table.parent)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    before = table.read_bytes()
    assert cause in command("train", table, "--out", out, *flags, status=2)[1]
    assert (list(table.parent.iterdir()), table.read_bytes()) == ([table], before)


def test_without_torch_a_student_is_refused_with_the_remedy(command, table, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install" in command("train", table, "--student-width", 4, "--out", out, status=2)[1]


def test_without_torch_auto_still_tries_the_kernels(table, out):
    arguments = [sys.executable, "-c", WITHOUT_TORCH, "train", table, "--dimension", "16", "--out", out]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "neural and online were not tried" in done.stderr
    assert "aligned" in done.stdout
