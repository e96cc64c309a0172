"""What a model's labels so far say, and how the two baselines have fared."""

import msgspec

from thalweg.workers.engine.core.rows import Row

PREDICT = -1  # in a queue of operations, where any other number is the class to learn

_WARM_UP_LABELS = 200


class Tally(msgspec.Struct):
    """The baselines answer with `majority` and `previous`."""

    labels: list[str] = []
    counts: list[int] = []
    learned: int = 0
    majority: int = -1
    previous: int = -1
    majority_hits: int = 0
    no_change_hits: int = 0
    first_values: bytes | None = None
    varied: bool = False  # whether the rows learned differ at all

    @property
    def labels_to_warm_up(self) -> float:
        return _WARM_UP_LABELS if self.varied and len(self.labels) > 1 else float("inf")

    def follow(self, rows: list[Row], operations: list[int], learning: bool) -> list[int]:
        """Note the baselines' answers on the rows predicted, and count the labels.

        Return how many labels had been learned at each prediction.
        """
        counts, learned, majority, previous = self.counts, self.learned, self.majority, self.previous
        majority_hits = no_change_hits = 0
        learned_then = []
        for row, index in zip(rows, operations, strict=True):
            if index == PREDICT:
                row.majority = majority
                row.previous = previous
                learned_then.append(learned)
                continue
            if row.majority == index:
                majority_hits += 1
            if row.previous == index:
                no_change_hits += 1
            previous = index
            counts[index] += 1
            if index != majority and (majority < 0 or counts[index] > counts[majority]):
                majority = index
            if learning:
                learned += 1
        self.learned, self.majority, self.previous = learned, majority, previous
        self.majority_hits += majority_hits
        self.no_change_hits += no_change_hits
        return learned_then
