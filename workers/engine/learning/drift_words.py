"""Puts a change into an event's fields, and into a sentence."""

from thalweg.models.core.learner import Columns
from thalweg.models.drift.errors import ErrorAlarm
from thalweg.models.drift.watch.changes import Change, Notice
from thalweg.models.drift.watch.layout import IDENTIFIER
from thalweg.schemas.events import CategoryShare, DriftedFeature

_SPELLED_OUT = 3
_LONGEST_NAME = 60
# Each has up to four categories of 256 characters, and an event must fit in one Kafka record.
_WITH_CATEGORIES = 20


def drifted_features(notice: Notice, columns: Columns) -> list[DriftedFeature]:
    return [
        DriftedFeature(
            name=columns.names[change.column],
            score=change.score,
            mean_before=change.mean_before,
            mean_after=change.mean_after,
            change=change.kind,
            before=change.before,
            after=change.after,
            categories=_shares(change, columns) if place < _WITH_CATEGORIES else [],
        )
        for place, change in enumerate(notice.changes)
    ]


def summarise(notice: Notice, columns: Columns) -> str:
    # A pair's two columns have the same thing to say.
    changes = [it for it in notice.changes if not _is_second_of_pair(it, notice.changes[0])]
    spell = _spell_end if notice.ended else _spell
    clauses = [
        f"{_short(columns.names[change.column])} {spell(change, columns)}"
        for change in changes[:_SPELLED_OUT]
    ]
    if more := len(changes[_SPELLED_OUT:]):
        clauses.append(f"and so did {more} more" if notice.ended else f"and {more} more changed")
    sentence = "; ".join(clauses) + "."
    return sentence if notice.localised else f"No feature stood out. The likeliest: {sentence}"


def summarise_errors(alarm: ErrorAlarm) -> str:
    if alarm.size_before is not None and alarm.size_after is not None:
        return f"The mean absolute error rose {_from_to(alarm.size_before, alarm.size_after)}."
    return f"The error rate rose from {_percent(alarm.rate_before)} to {_percent(alarm.rate_after)}."


def warn_of_role(name: str, role: int) -> str:
    what, until = "only runs forward, as a counter or a clock does", ""
    if role == IDENTIFIER:
        what, until = "had a new value in nearly all of its first rows", " while most are new"
    return (
        f"feature {name!r} {what}, so its values are not watched for drift{until}, though a gap or a stop "
        "is; name it in drift_params.ignore to leave it out altogether"
    )


def _is_second_of_pair(change: Change, first: Change) -> bool:
    return change.kind == "relation" and change.partner == first.column and first.partner == change.column


def _shares(change: Change, columns: Columns) -> list[CategoryShare]:
    return [
        CategoryShare(category=columns.category(change.column, code) or "", before=before, after=after)
        for code, before, after in change.shares
    ]


def _spell(change: Change, columns: Columns) -> str:
    shares = f"{_percent(change.after)} of the rows, from {_percent(change.before)}"
    partner = None if change.partner is None else _short(columns.names[change.partner])
    unit = "" if change.factor is None else f", as if multiplied by {_spell_factor(change.factor)}"
    if change.kind == "missing":
        return f"is missing in {shares}" + (f", and may have been renamed to {partner}" if partner else "")
    if change.kind == "stuck":
        if change.value is None and change.shares[0].code < 0:
            return "is stuck at one value, which has no name here as it came after max_categories was reached"
        if change.value is None:
            (share,) = _shares(change, columns)
            return f"is stuck at {_short(share.category)!r}, which had {_percent(share.before)} of the rows"
        # A column that seldom moves can have a usual step of 0.
        step = f", and used to move by {change.before:.3g} from row to row" if change.before else ""
        return f"is stuck at {change.value:.6g}{step}"
    if change.kind == "range":
        what = "out of its range" if change.value is None else f"{change.value:.6g}, out of its range,"
        if change.value is not None or change.mean_before is None or change.mean_after is None:
            return f"is {what} in {shares}"
        means = _from_to(change.mean_before, change.mean_after)
        return f"is {what} in {shares}, and its mean went {means}{unit}"
    if change.kind == "category":
        moves = [
            f"{_short(share.category)!r} from {_percent(share.before)} to {_percent(share.after)}"
            for share in _shares(change, columns)
        ]
        return f"has other shares: {', '.join(moves)}" if moves else f"has new categories in {shares}"
    figures = _from_to(change.before, change.after)
    if change.kind == "relation" and partner:
        return f"has a correlation with {partner} that went from {change.before:.2f} to {change.after:.2f}"
    if change.kind == "relation":
        return f"no longer fits the other features: the rows' distance from the usual went {figures}"
    if change.before == change.after:
        return f"may have changed, though its mean is still {change.after:.6g}"
    verb = "rose" if change.after > change.before else "fell"
    if change.kind == "spread":
        return f"varies {'more' if verb == 'rose' else 'less'}: its step from row to row {verb} {figures}"
    return f"{verb} {figures} on average{unit}"


def _spell_end(change: Change, columns: Columns) -> str:
    """The change's figures have been turned round, so `before` is the fault's."""
    if change.kind == "missing":
        return f"came back, after being missing in {_percent(change.before)} of the rows"
    if change.kind == "range":
        return f"went back into its range, after leaving it in {_percent(change.before)} of the rows"
    if change.kind == "stuck":
        return "began to move again"
    return f"went back to its usual {'categories' if change.kind == 'category' else change.kind}"


def _from_to(before: float, after: float) -> str:
    """With as many digits as it takes to tell the two apart."""
    digits = next((n for n in range(3, 17) if f"{before:.{n - 1}g}" != f"{after:.{n - 1}g}"), 3)
    old, new = (
        f"{it:,.0f}" if 10**digits <= abs(it) < 1e15 else f"{it:.{digits}g}" for it in (before, after)
    )
    return f"from {old} to {new}"


def _spell_factor(factor: float) -> str:
    rounded = float(f"{factor:.2g}")
    return f"{rounded:,.0f}" if 10 <= rounded < 1e15 else f"{rounded:g}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 < share < 0.1 else f"{share:.0%}"


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
