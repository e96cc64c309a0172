"""Trees as text, JSON and Graphviz."""

import json

from thalweg.models import Efdt, PlasticA

NAME, CATEGORY, LABEL = 'a"];\n0 -> 9 [x="\\', "<b>&amp;</b>\\N", "\x1b[2Jend"


def weather():
    model = Efdt(n_thresholds=1)
    rows = [{"sky": sky, "wind": wind} for sky in ("sun", "rain") for wind in (0, 10)] * 250
    model.learn_many(rows, ["out", "kite", "in", "in"] * 250)
    return model


def awkward():
    model = Efdt()
    model.learn_many([{NAME: CATEGORY}, {NAME: "plain"}] * 150, [LABEL, "no"] * 150)
    return model


def test_text():
    assert weather().to_text().splitlines() == [
        "sky == 'sun'",
        "    wind <= 5: out (100% of 200)",
        "    wind > 5: kite (100% of 201)",
        "sky == 'rain': in (100% of 501)",
    ]


def test_graphviz_has_a_statement_for_each_node_and_edge():
    dot = weather().to_graphviz()
    assert dot.count(" -> ") == 4
    assert '1 -> 2 [label="wind <= 5"];' in dot
    assert '2 [label="out (100% of 200)"];' in dot


def test_an_empty_tree_and_a_single_leaf():
    model = PlasticA()
    assert (model.to_text(), json.loads(model.to_json())) == ("nothing learned yet\n", {"nodes": []})
    model.learn_one({}, "only")
    assert model.to_text() == "only (100% of 1)\n"


def test_the_background_tree_is_not_exported():
    model = PlasticA()
    model.learn_many([{"a": 0}, {"a": 1}] * 550, [0, 1] * 500 + [1, 0] * 50)
    nodes = json.loads(model.to_json())["nodes"]
    assert len(nodes) < model.n_nodes
    assert [node["id"] for node in nodes if node["parent"] is None] == [0]


def test_users_text_stays_text():
    model = awkward()
    leaf = json.loads(model.to_json())["nodes"][1]
    assert (leaf["condition"], leaf["label"]) == (
        {"feature": NAME, "operator": "==", "value": CATEGORY},
        LABEL,
    )

    lines = model.to_text().splitlines()
    assert len(lines) == 2
    assert all(line.isprintable() for line in lines)

    edge = model.to_graphviz().splitlines()[4]
    quoted = edge.removeprefix("    0 -> 1 [label=").removesuffix("];")
    assert json.loads(quoted).replace("&amp;", "&") == f"{NAME!r} == {CATEGORY!r}"
