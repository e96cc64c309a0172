"""What the replay of a budget pipeline's recording decided, spent and earned."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from thalweg.schemas.money import write_money
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.programs.spend.totals import Totals


class SpendingSummary:
    """Each shard is given to `begin` before its first frame, and to `finish` after its last."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._before, self._after = Totals(), Totals()

    def begin(self, program: BudgetProgram) -> None:
        self._counts.subtract(program.counts())
        self._before.add(program.accounts.by_key.values())

    def finish(self, program: BudgetProgram) -> None:
        self._counts.update(program.counts())
        self._after.add(program.accounts.by_key.values())

    def result(self) -> dict[str, Any]:
        counts, before, after = self._counts, self._before, self._after
        return {
            "decisions": count_decisions(counts),
            "spent": write_money(after.spent_ever - before.spent_ever),
            "reward": after.reward - before.reward,
            "reserved": write_money(after.reserved),
            "left": write_money(after.left),
            "counters": dict(counts),
        }


def count_decisions(counts: Mapping[str, int]) -> int:
    return counts["granted"] + counts["told_to_wait"] + counts["exhausted"] + counts["none_eligible"]
