"""`thalweg dead-letters`: reads its filters, and shows its results."""

import heapq
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from thalweg.cli.terminal import progress, say, warn
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import milliseconds, suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.remote.dead_letters import DeadLetters, Filed, Filter, place_of
from thalweg.workers.kafka.remote.resending import SKIPS, Resender

_BYTES_SHOWN = 200

Given = list[str] | None


def read_filter(
    config: Config,
    pipeline: str,
    reasons: Given,
    topics: Given,
    ids: Given,
    records: Given,
    since: str | None,
) -> Filter:
    inputs = input_roles(config, pipeline)
    for record in records or ():
        if not re.fullmatch(r"[^:]+(:(0|[1-9][0-9]*)){2}", record):
            raise UsageError(f"--record is {record!r}: give topic:partition:offset, as `list` shows it")
    for topic in [*(topics or ()), *(record.partition(":")[0] for record in records or ())]:
        if topic not in inputs:
            raise UsageError(f"pipeline {pipeline} has no input topic {topic!r}: {suggest(topic, inputs)}")
    try:
        after = None if since is None else time.time_ns() // 1_000_000 - milliseconds(since, "--since")
    except ValueError as error:
        raise UsageError(str(error)) from None
    return Filter(set(reasons or ()), set(topics or ()), set(ids or ()), set(records or ()), after)


def newest(config: Config, pipeline: str, chosen: Filter, limit: int) -> dict[str, Any]:
    letters = DeadLetters(config, pipeline)
    by_reason: Counter[str] = Counter()
    kept: list[tuple[int, int, Filed]] = []
    for number, filed in enumerate(_matching(letters, chosen)):
        by_reason[filed.letter.reason] += 1
        (heapq.heappush if len(kept) < limit else heapq.heappushpop)(kept, (filed.time, number, filed))
    return {
        "total": by_reason.total(),
        "by_reason": dict(by_reason.most_common()),
        "dead_letters": [
            msgspec.structs.asdict(filed.letter) | {"record": place_of(filed.letter), "time": _time_text(at)}
            for at, _, filed in sorted(kept)
        ],
    }


def resend(config: Config, pipeline: str, chosen: Filter, again: bool, dry_run: bool) -> dict[str, Any]:
    letters = DeadLetters(config, pipeline)
    resender = Resender(config, pipeline, letters, chosen)
    resender.choose(filed.letter for filed in _matching(letters, chosen))
    if not again:
        with progress("Looking for earlier copies") as show:
            resender.drop_those_resent(lambda fraction: show(fraction, ""))
    return {"sent": resender.send(dry_run), "skipped": dict(resender.skipped), "dry_run": dry_run}


def print_list(result: Mapping[str, Any]) -> None:
    for letter in result["dead_letters"]:
        named = "" if letter["id"] is None else f"  id {letter['id']}"
        say(f"{letter['time']}  {letter['record']}{named}  {letter['reason']}: {letter['message']}")
        if value := letter["value"]:
            cut = letter["truncated"] or len(value) > _BYTES_SHOWN
            say(f"    {value[:_BYTES_SHOWN].decode(errors='backslashreplace')}{' ...' if cut else ''}")
    counts = ", ".join(f"{reason} {count:,}" for reason, count in result["by_reason"].items())
    shown = len(result["dead_letters"])
    say(f"Dead letters: {result['total']:,}" + (f" ({counts}), {shown:,} shown." if counts else "."))


def print_resent(result: Mapping[str, Any]) -> None:
    say(f"{'Would send' if result['dry_run'] else 'Sent'}: {result['sent']:,}.")
    for cause, count in result["skipped"].items():
        say(f"Skipped {count:,}: {SKIPS[cause]}.")


def _matching(letters: DeadLetters, chosen: Filter) -> Iterator[Filed]:
    reasons = set()
    with progress("Reading dead letters") as show:
        for filed in letters.read(lambda fraction: show(fraction, "")):
            reasons.add(filed.letter.reason)
            if chosen.matches(filed):
                yield filed
    for reason in sorted(chosen.reasons - reasons) if reasons else ():
        warn(f"no dead letter has the reason {reason!r}: {suggest(reason, sorted(reasons))}")
    if letters.unreadable:
        warn(f"records in {letters.topic} that are no dead letters were passed over: {letters.unreadable:,}")


def _time_text(timestamp: int) -> str:
    latest = datetime.max.replace(year=9998, tzinfo=UTC).timestamp()
    return f"{datetime.fromtimestamp(min(timestamp / 1000, latest), UTC):%Y-%m-%dT%H:%M:%SZ}"
