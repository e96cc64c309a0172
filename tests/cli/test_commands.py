import json
import socket
import subprocess
import sys

import pytest

from tests.support.feed import threshold_rows
from tests.support.processes import thalweg, thalweg_json


def write_table(path, start, stop):
    rows = threshold_rows(stop)[start:]
    lines = (
        f"{row['a']},{row['b'] + 5 * (n >= 1500)},s{n % 2},{label}"
        for n, (row, label) in enumerate(rows, start)
    )
    path.write_text("a,b,site,class\n" + "\n".join(lines))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "table.csv", 0, 2000)


def test_plastic_with_majority_leaves_reaches_the_published_accuracy_on_rialto(data):
    result = thalweg_json("replay", data / "rialto.csv.gz", "--model", "plastic", "--leaves", "majority")
    assert (result["rows"], result["features"], result["rejected"]) == (82_250, 27, 0)
    assert result["accuracy"] >= 0.48


def test_plastic_with_adaptive_leaves_on_electricity(data):
    result = thalweg_json("replay", data / "electricity.csv.gz", "--model", "plastic", "--leaves", "adaptive")
    assert result["accuracy"] >= 0.84
    assert (round(result["majority_accuracy"], 3), round(result["no_change_accuracy"], 3)) == (0.575, 0.853)


def test_replay_writes_what_a_worker_would_publish(table, tmp_path):
    result = thalweg_json("replay", table, "--label-delay", 10, "--out", tmp_path / "out")
    predictions = read_lines(tmp_path / "out" / "predictions.jsonl")
    assert [(event["id"], event["labels_learned"]) for event in predictions] == [
        (str(n), max(0, n - 10)) for n in range(2000)
    ]
    hits = sum(
        event["label"] == str(y).lower()
        for event, (_, y) in zip(predictions, threshold_rows(2000), strict=True)
    )
    assert (result["labelled"], result["accuracy"]) == (2000, hits / 2000)
    (drift,) = [drift for drift in result["drifts"] if drift["kind"] == "input"]
    assert (drift["change_point"], drift["features"]) == (1500, ["b"])
    assert len(read_lines(tmp_path / "out" / "drift.jsonl")) == len(result["drifts"])


def test_a_saved_state_continues_the_stream(table, tmp_path):
    state = tmp_path / "state"
    whole = thalweg_json("replay", table, "--model", "efdt", "--out", tmp_path / "whole")
    thalweg_json("replay", write_table(tmp_path / "1.csv", 0, 1200), "--model", "efdt", "--save-state", state)
    rest = write_table(tmp_path / "2.csv", 1200, 2000)
    continued = thalweg_json("replay", rest, "--load-state", state, "--out", tmp_path / "rest")

    assert continued["drifts"] == whole["drifts"]
    assert (
        read_lines(tmp_path / "rest/predictions.jsonl")
        == read_lines(tmp_path / "whole/predictions.jsonl")[1200:]
    )
    refused = thalweg("replay", rest, "--load-state", state, "--model", "none")
    assert (refused.returncode, "saved with model = 'efdt'" in refused.stderr) == (2, True)


def test_replay_follows_a_configuration(table, tmp_path):
    config = tmp_path / "thalweg.toml"
    config.write_text('[pipelines.other]\n[pipelines.sites]\nkey_field = "site"\nshards = 4\n')
    result = thalweg_json("replay", table, "-c", config, "--pipeline", "sites")
    assert (result["models"], result["labelled"]) == (2, 2000)
    assert {drift["key"] for drift in result["drifts"]} == {"s0", "s1"}


def test_a_table_without_labels_is_only_watched(table):
    result = thalweg_json("replay", table, "--target", "none")
    assert (result["labelled"], result["accuracy"], result["features"], len(result["drifts"])) == (
        0,
        None,
        4,
        1,
    )


def test_a_bad_row_is_shown_with_its_line_and_cannot_steer_the_terminal(table):
    table.write_text(table.read_text() + "\n\x1b[2J,1,s0,True\n")
    result = thalweg("replay", table)
    assert "2,000 rows, 2,000 labelled, 1 rejected" in result.stdout
    assert "line 2002" in result.stderr
    assert "\x1b" not in result.stderr


def test_out_never_overwrites_the_table(tmp_path):
    table, rows = tmp_path / "drift.jsonl", '{"a": 1, "class": "p"}\n' * 3
    table.write_text(rows)
    result = thalweg("replay", table, "--out", tmp_path)
    assert (result.returncode, table.read_text()) == (2, rows)
    assert "would overwrite" in result.stderr
    assert thalweg_json("replay", table.rename(tmp_path / "features.jsonl"), "--out", tmp_path)["rows"] == 3


def test_replay_names_the_rows_that_the_engine_refuses_or_drops(tmp_path):
    table, config = tmp_path / "table.csv", tmp_path / "thalweg.toml"
    table.write_text("a,class\n1,p\n2,q\n3,r\n")
    config.write_text("[pipelines.p]\nmax_classes = 2\nmax_pending = 1")
    assert "rejected row 2: label 'r'" in thalweg("replay", table, "-c", config).stderr
    assert "nor learned: 2." in thalweg("replay", table, "-c", config, "--label-delay", 5).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay absent.csv", "absent.csv"),
        ("replay TABLE --target clas", "'class'"),
        ("replay TABLE --model forest", "plastic-a"),
        ("replay TABLE --label-delay -1", "--label-delay"),
        ("replay TABLE --load-state TABLE", "not a saved pipeline state"),
        ("replay TABLE --save-state absent/state", "in a folder that exists"),
        ("replay TABLE --save-state TABLE", "would overwrite"),
        ("worker -c CONFIG --data-dir TABLE", "File exists"),
        ("replay TABLE --out TABLE", "File exists"),
        ("replay TABLE --target none --drift off", "nothing to do"),
        ("replay TABLE -c CONFIG", "--pipeline a|b"),
        ("replay TABLE -c CONFIG --pipeline b", "did you mean 'site'"),
        ("replay TABLE --verify", "needs a file from `thalweg record`"),
        ("model rollback a/b -c CONFIG --pipeline a", "cannot be the name"),
        ("model export -c CONFIG --out CONFIG", "would overwrite the configuration"),
        ("worker -c absent.toml", "absent.toml: cannot read the configuration"),
        ("produce TABLE -c CONFIG --pipeline a", "cannot reach Kafka at 127.0.0.1"),
    ],
)
def test_a_mistake_gives_status_2_and_its_cause(table, tmp_path, arguments, message):
    config = tmp_path / "thalweg.toml"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        brokers = f'[kafka]\nbrokers = "127.0.0.1:{deaf.getsockname()[1]}"\n'
        config.write_text(brokers + '[pipelines.a]\n[pipelines.b]\nkey_field = "sites"')
        result = thalweg(*({"TABLE": table, "CONFIG": config}.get(word, word) for word in arguments.split()))
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "command", ["demo", "worker", "produce", "replay", "record", "model", "model rollback"]
)
def test_help_has_an_example(command):
    assert f"Example: thalweg {command}" in thalweg(*command.split(), "--help").stdout


def test_the_demo_needs_no_other_program_and_ends_by_itself():
    result = thalweg("demo", PATH="")
    assert result.returncode == 0, result.stderr
    assert "Done: 20,000 predictions for 20,000 rows" in result.stdout
    assert "input drift at row" in result.stdout


def test_importing_the_models_loads_neither_faust_nor_torch():
    code = "import sys, thalweg.models; print({'faust', 'confluent_kafka', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
