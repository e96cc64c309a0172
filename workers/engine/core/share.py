"""What a new shard inherits when a pipeline's shards are multiplied."""

from typing import NamedTuple

from thalweg.workers.engine.core.framing import shard_of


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
        """A name is the key's length, a colon, the key and an id."""
        length, _, rest = name.partition(":")
        return self.has_key(rest[: int(length)]) if length.isdecimal() else self.has_key(None)

    def part_of(self, amount: int) -> int:
        """The heirs' parts add up to the amount."""
        return (amount + self.number // self.before) // (self.after // self.before)
