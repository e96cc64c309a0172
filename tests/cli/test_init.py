import json
import shlex
import tomllib

import pytest
from typer.testing import CliRunner

from tests.tables.writers import json_lines
from thalweg.cli.main import app
from thalweg.schemas.config.file import load_config

NAMES = ["size", 'a "b" \\ #c', "x = 1\n[kafka]", "città.$(ls)", "\x1b[2J", " padded", "n" * 256]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"shop": f"s{n % 2}", **dict.fromkeys(NAMES, n % 7), "it's sold": f"\n[pipelines.x{n % 7 > 3}]"}
        for n in range(300)
    ]
    (tmp_path / "my sales.v2.jsonl").write_bytes(json_lines(rows))
    return tmp_path / "my sales.v2.jsonl"


@pytest.mark.parametrize(
    ("flags", "settings", "models"),
    [
        (["--target", "it's sold", "--categorical", "size"], ("blend", None, "categorical"), 1),
        (["--key", "shop"], ("plastic-a", "shop", "numeric"), 2),
        (["--target", "none"], ("none", None, "numeric"), 1),
    ],
)
def test_the_configuration_loads_and_its_own_command_runs(table, flags, settings, models):
    text = run("init", table, *flags)
    (table.parent / "thalweg.toml").write_text(text, "utf-8")
    [(name, pipeline)] = load_config("thalweg.toml").pipelines.items()
    assert (name, pipeline.model, pipeline.key_field, pipeline.feature_types["size"]) == (
        "my-sales",
        *settings,
    )

    command = shlex.split(text.splitlines()[1].removeprefix("#"))
    result = json.loads(run(*command[1:], "--json"))
    assert (result["rows"], result["rejected"], result["models"]) == (300, 0, models)


def test_names_and_values_stay_text(table):
    text = run("init", table)
    assert text.replace("\n", "").isprintable()
    settings = tomllib.loads(text)
    assert list(settings["pipelines"]) == ["my-sales"]
    assert list(settings["pipelines"]["my-sales"]["feature_types"]) == [
        "shop",
        *NAMES[:2],
        NAMES[3],
        NAMES[6],
    ]
    assert "from their first values: 3 more" in text
    assert json.loads(run("init", table, "--json"))["configuration"] == text


def test_the_suggested_key_can_be_switched_on(table):
    (table.parent / "keyed.toml").write_text(run("init", table).replace("# key_field", "key_field"), "utf-8")
    assert load_config("keyed.toml").pipelines["my-sales"].key_field == "shop"


@pytest.mark.parametrize(
    "line",
    ['{"size": %d, "class": "a"}', '{"id": "r%d", "features": {"size": 1}}'],
    ids=["table", "events"],
)
def test_a_malformed_line_is_named(line, tmp_path):
    lines = [line % n for n in range(30)]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(lines))
    assert "cannot be used" not in CliRunner().invoke(app, ["init", str(path)]).stderr

    path.write_text("\n".join([*lines[:6], lines[6][:-5], *lines[7:], "{"]))
    result = CliRunner().invoke(app, ["init", str(path)])
    assert "Of 31 sampled rows, 2 cannot be used. The first is on line 7: this is not" in result.stderr
    assert [*tomllib.loads(result.stdout)["pipelines"]["rows"]["feature_types"]] == ["size"]


def test_a_watcher_is_told_of_the_column_that_it_misses(table):
    (table.parent / "watch.toml").write_text(run("init", table, "--target", "none"), "utf-8")

    def warnings(*flags):
        return CliRunner().invoke(app, ["replay", str(table), "-c", "watch.toml", *flags]).stderr

    assert """The last column, "it's sold", is taken for the labels, and is not watched""" in warnings()
    assert "taken for the labels" not in warnings("--target", "none") + warnings("--target", "shop")


@pytest.mark.parametrize(("step", "task"), [(1.5, "regression"), (100, "classification")])
def test_label_events_can_hold_quantities(step, task, tmp_path):
    events = [{"id": n, "features": {"size": n % 7}} for n in range(60)]
    events += [{"id": n, "label": n * step % 300} for n in range(60)]
    (tmp_path / "events.jsonl").write_bytes(json_lines(events))
    assert json.loads(run("init", tmp_path / "events.jsonl", "--json"))["task"] == task
