"""Notices that a feature's provider is down, and lets only probes through until it answers again."""

import msgspec

from thalweg.workers.engine.core.program import Context, Metrics

# A null may be a true answer, so this many count as one timeout, and more of a feature that often has none.
_NULLS_A_TIMEOUT = 10
# Between two probes, this many cases go without the feature. It doubles from probe to probe.
_FIRST_GAP, _LONGEST_GAP, _GAP_AFTER_A_NULL = 8, 128, 32
# After this many, a probe no longer waits for the one before it to time out.
_IMPATIENT_GAP = 1000


class Record(msgspec.Struct, gc=False):
    """How a feature's queries have fared. They go by their numbers in the shard."""

    answered: int = 0  # the latest one that gave a value
    misses: float = 0.0  # since then, in nulls
    timeouts: int = 0
    skipped: int = 0
    gap: int = 0  # above 0 while the feature is paused
    since_probe: int = 0
    probe_ends: int = 0
    values: int = 0
    nulls: int = 0
    usual_share: float = 1.0  # of values among those answers, as of the latest value


class Outages:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.records: dict[str, Record] = {}

    def is_paused(self, feature: str) -> bool:
        return feature in self.records and self.records[feature].gap > 0

    def skips(self, feature: str, now: int) -> bool:
        """Whether a case that wants this feature must go without it."""
        record = self.records.get(feature)
        if record is None or not record.gap:
            return False
        if record.since_probe >= (record.gap if now >= record.probe_ends else _IMPATIENT_GAP):
            return False
        record.since_probe, record.skipped = record.since_probe + 1, record.skipped + 1
        return True

    def note_query(self, feature: str, deadline: int) -> None:
        if (record := self.records.get(feature)) and record.gap:
            record.gap, record.since_probe, record.probe_ends = min(2 * record.gap, _LONGEST_GAP), 0, deadline

    def note_value(self, feature: str, query: int) -> None:
        record = self._record(feature)
        if record.gap:
            self._context.outputs.notes.append(
                f"feature {feature!r} is answered again, and so no longer paused"
            )
        record.answered, record.misses, record.gap = max(record.answered, query), 0.0, 0
        record.values += 1
        record.usual_share = record.values / (record.values + record.nulls)

    def note_miss(self, feature: str, query: int, timed_out: bool) -> None:
        record, limit = self._record(feature), self._context.settings.acquisition.pause_after
        record.timeouts += timed_out
        record.nulls += not timed_out
        if query < record.answered:  # The provider has been heard from since.
            return
        record.misses += _NULLS_A_TIMEOUT if timed_out else record.usual_share
        if record.gap and not timed_out:  # The provider is there, and this probe is over.
            record.gap, record.probe_ends = min(record.gap, _GAP_AFTER_A_NULL), 0
        if limit is not None and record.misses >= limit * _NULLS_A_TIMEOUT and not record.gap:
            record.gap, record.since_probe, record.probe_ends = _FIRST_GAP, 0, 0
            cause = "no answer" if timed_out else "only nulls"
            self._context.outputs.warnings.append(
                f"feature {feature!r} is paused, as its latest queries got {cause}: check its provider. "
                "Until a probe gets a value, cases go without it and list it as incomplete"
            )

    def keep_only(self, features: set[str]) -> None:
        self.records = {name: record for name, record in self.records.items() if name in features}

    def metrics(self) -> Metrics:
        for feature, record in self.records.items():
            yield "feature_paused", (feature,), int(record.gap > 0)
            if record.timeouts or record.skipped or record.gap:
                yield "feature_misses_total", (feature, "timed_out"), record.timeouts
                yield "feature_misses_total", (feature, "skipped"), record.skipped

    def _record(self, feature: str) -> Record:
        return self.records.get(feature) or self.records.setdefault(feature, Record())
