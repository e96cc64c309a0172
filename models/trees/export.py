"""A tree and its paths in the caller's words: as records, text, JSON and Graphviz."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from thalweg.models.core.learner import Columns, Operator
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.models.trees.learner import Step, TreeLearner, as_step
from thalweg.models.trees.saving import preorder
from thalweg.models.trees.structure.layout import MAIN, NONE

_PLAIN_WORD = re.compile(r"\w[\w.-]*")


class Condition(NamedTuple):
    """A test on the way to a leaf. If the row lacked the feature, it followed the heaviest branch."""

    feature: str
    operator: Operator
    value: float | str
    missing: bool = False

    def __str__(self) -> str:
        if isinstance(self.value, str):
            value = repr(self.value)
        else:
            value = format(self.value, ".6g" if abs(self.value) < 1e4 else ".15g")
        return f"{_shown(self.feature)} {self.operator} {value}{' (missing)' if self.missing else ''}"


class Explanation(NamedTuple):
    """A prediction, the path to the node that it came from, and that node's weight for each class."""

    label: Any
    probabilities: dict[Any, float]
    path: list[Condition]
    class_weights: dict[Any, float]


class Node(NamedTuple):
    parent: int | None  # a position in the same list
    depth: int
    condition: Condition | None  # on the branch from the parent
    is_leaf: bool
    label: str | None  # the heaviest class here, or at the nearest ancestor that has any
    class_weights: dict[str, float]


def name_step(step: Step, features: FeatureSpace | Columns) -> Condition:
    category = features.category(step.column, step.value)
    value = step.value if category is None else category
    return Condition(features.names[step.column], step.operator, value, step.missing)


def weights_at(learner: TreeLearner, path: Sequence[Step]) -> list[float]:
    """The class weights of the node at the end of a path."""
    nodes, slot = learner.model.nodes, learner.model.roots[MAIN]
    for step in path:
        slot = nodes[slot]["child"]
        while _step_to(learner, slot) != step._replace(missing=False):
            slot = nodes[slot]["sibling"]
    weights: list[float] = [] if slot == NONE else learner.model.counts[slot].tolist()
    return weights


def describe(learner: TreeLearner, features: FeatureSpace | Columns, labels: Sequence[str]) -> list[Node]:
    """The main tree's nodes, each before its children."""
    model = learner.model
    described: list[Node] = []
    positions: dict[int, int] = {}
    for slot in preorder(model).tolist():
        record, counts = model.nodes[slot], model.counts[slot]
        parent = positions.get(int(record["parent"]))
        if parent is None and described:
            break  # the background tree starts here
        positions[slot] = len(described)
        inherited = None if parent is None else described[parent].label
        described.append(
            Node(
                parent=parent,
                depth=int(record["depth"]),
                condition=None if parent is None else name_step(_step_to(learner, slot), features),
                is_leaf=bool(record["child"] == NONE),
                label=labels[counts.argmax()] if counts.any() else inherited,
                class_weights={labels[k]: weight for k, weight in enumerate(counts.tolist()) if weight},
            )
        )
    return described


def format_text(nodes: Sequence[Node]) -> str:
    if len(nodes) < 2:
        return f"{_summary(nodes[0])}\n" if nodes else "nothing learned yet\n"
    return "".join(
        f"{'    ' * (node.depth - 1)}{node.condition}{f': {_summary(node)}' if node.is_leaf else ''}\n"
        for node in nodes[1:]
    )


def format_json(nodes: Sequence[Node]) -> str:
    """A flat list, so that no reader needs to recurse."""
    records = [
        {
            "id": position,
            "parent": node.parent,
            "condition": node.condition and dict(zip(Condition._fields[:3], node.condition, strict=False)),
            "is_leaf": node.is_leaf,
            "label": node.label,
            "class_weights": node.class_weights,
        }
        for position, node in enumerate(nodes)
    ]
    return json.dumps({"nodes": records})


def format_graphviz(nodes: Sequence[Node]) -> str:
    lines = ["digraph tree {", "    node [shape=box];"]
    for position, node in enumerate(nodes):
        look = f"label={_quoted(_summary(node))}" if node.is_leaf else "shape=point"
        lines.append(f"    {position} [{look}];")
        if node.parent is not None:
            lines.append(f"    {node.parent} -> {position} [label={_quoted(str(node.condition))}];")
    return "\n".join([*lines, "}\n"])


def _step_to(learner: TreeLearner, slot: int) -> Step:
    node = learner.model.nodes[slot]
    above = learner.model.nodes[node["parent"]]
    return as_step(int(above["column"]), above["test"], node["branch"], False, float(above["value"]))


def _summary(node: Node) -> str:
    weight, label = sum(node.class_weights.values()), node.label or ""
    share = f"{node.class_weights[label] / weight:.0%} of {weight:,.0f}" if weight else "no rows yet"
    return f"{_shown(label)} ({share})"


def _shown(text: str) -> str:
    """Quote anything but a plain word, so that a name cannot add lines or steer a terminal."""
    return text if _PLAIN_WORD.fullmatch(text) else repr(text)


def _quoted(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
