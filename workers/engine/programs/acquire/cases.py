"""What the engine keeps of a case while a query is out, and what it counts."""

import msgspec

from thalweg.workers.engine.core.rows import Origin


class Case(msgspec.Struct, array_like=True, gc=False):
    """`block` holds the case's random draws, so its later queries do not depend on when it was restored."""

    origin: Origin
    key: str | None
    label: str | None  # if its feature event carried one
    block: bytearray
    read: list[str]  # the last one is awaited
    column: int = -1  # of that one
    asked_at: int = 0
    cost: int = 0
    timed_out: tuple[str, ...] = ()
    entities: bytes | None = None  # as in `Row`


class CaseCounters(msgspec.Struct):
    queries: int = 0
    answers: int = 0
    answers_null: int = 0
    answers_repeated: int = 0
    answers_late: int = 0
    queries_timed_out: int = 0
    cases_cut_short: int = 0
    cases_overflowed: int = 0
