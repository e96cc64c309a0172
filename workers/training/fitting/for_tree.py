"""Chooses an embedding by what workers will do with it: feed a default tree, which predicts, then learns."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thalweg.models.embeddings.layers import Layer, run_layers
from thalweg.models.embeddings.preprocessing import Scaling
from thalweg.models.embeddings.products import Floats
from thalweg.models.embeddings.readout import fit_readout, followed_by
from thalweg.models.trees.learner import TreeLearner
from thalweg.models.trees.settings import TreeSettings
from thalweg.schemas.training import Method, Recipe
from thalweg.workers.replay.label_delay import delay_labels, time_labels
from thalweg.workers.training.fitting.result import Candidate, Outcome, Score
from thalweg.workers.training.fitting.search import search
from thalweg.workers.training.rows.examples import Examples, Split
from thalweg.workers.training.terms import Progress

_WARM_UP_ROWS = 2000
_READOUT_ROWS = 10_000
_BLOCK_ROWS = 2048
# Without the raw columns a tree cannot recover from a drift that makes the scores stale, and validation
# comes too soon to show that. So they are dropped only for a clear gain.
_RAW_MARGIN = 1.1
_ANSWER = -1

_Step = tuple[Floats, int]  # a row, and its label or _ANSWER


class FedTree:
    """A fresh default tree on the raw columns, on the output of `layers`, or on both."""

    def __init__(self, layers: Sequence[Layer], keeps_raw: bool, label_delay: int) -> None:
        self.layers, self.keeps_raw = list(layers), keeps_raw
        self._delay = label_delay
        self._tree = TreeLearner(TreeSettings())
        self._seen = 0
        self._waiting: deque[tuple[int, _Step]] = deque()
        self._waiting_for_their_time: list[tuple[int, int, _Step]] = []

    def test_then_train(self, examples: Examples) -> Score:
        raw = examples.nominal if self.keeps_raw else []
        answers = []
        for top in range(0, len(examples), _BLOCK_ROWS):
            block = examples[top : top + _BLOCK_ROWS]
            rows = self._columns(block.rows)
            self._tree.reshape([False] * (rows.shape[1] - len(raw)) + raw, len(examples.classes))
            answers.append(self._answer(rows, block))
        return Score.of(np.concatenate(answers), examples.labels)

    def validate(self, split: Split) -> Score:
        """The last training rows come first, so that the score is not that of a cold start."""
        unknown = self._delay + int(np.sum(~split.training.known_before(split.validation)))
        self.test_then_train(split.training[-_WARM_UP_ROWS - unknown :])
        return self.test_then_train(split.validation)

    def _answer(self, rows: Floats, block: Examples) -> Floats:
        if not self._delay and block.moments is None:
            return self._tree.run(rows, block.labels, answer_all=True).probabilities
        numbers = range(self._seen, self._seen + len(rows))
        self._seen = numbers.stop
        asked: list[_Step] = [(row, _ANSWER) for row in rows]
        told: list[_Step] = list(zip(rows, block.labels.tolist(), strict=True))
        if block.moments is None:
            steps = delay_labels(zip(numbers, asked, told, strict=True), self._delay, self._waiting)
        else:
            times, label_times = block.moments.T.tolist()
            timed = zip(numbers, times, asked, label_times, told, strict=True)
            steps = time_labels(timed, self._waiting_for_their_time)
        in_order, labels = zip(*steps, strict=True)
        return self._tree.run(np.array(in_order), np.array(labels, block.labels.dtype)).probabilities

    def _columns(self, rows: Floats) -> Floats:
        embedded = [run_layers(self.layers, rows)] if self.layers else []
        return np.hstack([*embedded, rows] if self.keeps_raw else embedded)


@dataclass
class _Fed(Candidate):
    output: str
    tree: FedTree


def train_embedding(split: Split, methods: Sequence[Method], recipe: Recipe, progress: Progress) -> Outcome:
    latest = split.training[-_READOUT_ROWS:]

    def judge(method: Method, scaling: Scaling, layers: list[Layer]) -> _Fed:
        # A tree learns sooner from a few class scores, and follows drift better on all the features.
        scores = followed_by(layers, fit_readout(run_layers(layers, latest.rows), latest.targets))
        trees = [
            ("class scores", FedTree(scores, False, recipe.label_delay)),
            ("class scores", FedTree(scores, True, recipe.label_delay)),
            ("features", FedTree(layers, True, recipe.label_delay)),
        ]
        judged = [_Fed(method, scaling, layers, tree.validate(split), output, tree) for output, tree in trees]
        return min(judged, key=lambda fed: fed.validation.loss * (1 if fed.tree.keeps_raw else _RAW_MARGIN))

    best, candidates = search(split.training, methods, recipe, judge, progress)
    tree, test = best.tree, best.tree.test_then_train(split.test)
    return Outcome(best, candidates, tree.layers, best.validation, test, best.output, tree.keeps_raw)
