"""What a new shard inherits when a pipeline's shards are multiplied."""

from typing import NamedTuple

from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.inputs import split_name


class Share(NamedTuple):
    """`after` is a multiple of `before`, so all its keys come from one old shard."""

    number: int
    before: int
    after: int

    @property
    def parent(self) -> int:
        return self.number % self.before

    @property
    def keeps_history(self) -> bool:
        """Counters and scores are summed over shards, so only one heir has those of the past."""
        return self.number == self.parent

    def has_key(self, key: str | None) -> bool:
        return shard_of(key, self.after) == self.number

    def has_name(self, name: str) -> bool:
        """Only a pipeline with keys can have more shards."""
        return self.has_key(split_name(name)[0])

    def part_of(self, amount: int) -> int:
        """The heirs' parts add up to the amount."""
        return (amount + self.number // self.before) // (self.after // self.before)
