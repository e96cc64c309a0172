"""What the engine keeps of a case while its queries are out, and what it counts."""

import msgspec

from thalweg.workers.engine.core.rows import Origin


class Case(msgspec.Struct, array_like=True, gc=False):
    """`block` holds the case's random draws, so its later queries do not depend on when it was restored."""

    origin: Origin
    key: str | None
    label: str | None  # if its feature event carried one
    block: bytearray
    read: list[str]
    column: int = -1  # of the last of those, in a case that was saved before there was `awaited`
    asked_at: int = 0
    cost: int = 0
    timed_out: tuple[str, ...] = ()
    entities: bytes | None = None  # as in `Row`
    awaited: dict[str, int] = {}  # the column of each feature whose query is out
    serial: int = 0  # the number of its latest query in the shard
    max_cost: int | None = None
    incomplete: tuple[str, ...] = ()


class CaseCounters(msgspec.Struct):
    queries: int = 0
    answers: int = 0
    answers_null: int = 0
    answers_repeated: int = 0
    answers_late: int = 0
    queries_timed_out: int = 0
    cases_cut_short: int = 0
    cases_overflowed: int = 0
    cases_referred: int = 0
    queries_skipped: int = 0
