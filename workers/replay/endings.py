"""Pairs each new drift event with the later ones that say its faults are over."""

from thalweg.schemas.events import DriftedFeature, DriftEvent

_SPELLED_OUT = 3
_NEAR = 0.4  # of a change's size

Ends = dict[str, int]  # by feature, the position at which it was as before


class Endings:
    """Takes the events in order. Only the latest new one of a key, feature and kind waits for its end."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str | None, str], dict[str | None, tuple[DriftedFeature, Ends]]] = {}

    def add(self, event: DriftEvent) -> Ends:
        """Return the event's ends, which later events fill in."""
        ends: Ends = {}
        for feature in event.features:
            waiting = self._waiting.setdefault((event.key, feature.name), {})
            if not event.recurring:
                waiting[feature.change] = feature, ends
                continue
            for kind, (fault, its_ends) in list(waiting.items()):
                if kind == feature.change if event.ended else _undoes(feature, fault):
                    its_ends[feature.name] = event.onset.offset
                    del waiting[kind]
        return ends


def spell_ends(ends: Ends) -> str:
    clauses = [f"for {name} at {position:,}" for name, position in list(ends.items())[:_SPELLED_OUT]]
    if more := len(ends) - len(clauses):
        clauses.append(f"and for {more} more")
    return f"It ended {', '.join(clauses)}." if ends else ""


def _undoes(later: DriftedFeature, fault: DriftedFeature) -> bool:
    """A change that lasted has become the feature's state, so its end shows as a move back."""
    if later.change == fault.change == "spread":
        figures = fault.before, fault.after, later.before, later.after
    elif later.change == "level" and fault.change in ("level", "range"):
        figures = fault.mean_before, fault.mean_after, later.mean_before, later.mean_after
    else:
        return False
    known = [figure for figure in figures if figure is not None]
    if len(known) < len(figures):
        return False
    usual, faulty, left, reached = known
    near = _NEAR * abs(faulty - usual)
    # A sentinel in few rows moves the mean no more than the feature itself may.
    is_whole = fault.change != "range" or (fault.after or 0) > 0.5
    return is_whole and abs(reached - usual) < near < abs(left - usual)
