"""Draws the rows whose labels a shard asks for, and gives each row its weight in the scores."""

import math
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import NamedTuple, Protocol

import msgspec
from xxhash import xxh3_128_intdigest

from thalweg.models.core.state import pack_state, unpack_state
from thalweg.schemas.config.kinds import ACQUIRE
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.events import DriftEvent, LabelRequest
from thalweg.schemas.money import MILLIONTHS
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Metrics, by_label
from thalweg.workers.engine.core.rows import UNDRAWN, Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.labelling.allowance import Allowance, SavedAllowance
from thalweg.workers.engine.labelling.ranking import Ranking
from thalweg.workers.engine.labelling.rarity import Rarity
from thalweg.workers.engine.labelling.surprise import Surprise
from thalweg.workers.engine.scoring.served import Likeliest

_PART = "labelling"
_FORMAT = 1
_MOST_DRIFTED_KEYS = 100
_LABELS_AFTER_DRIFT = 100  # the most that one drift adds


class RequestCounters(msgspec.Struct):
    labels_requested: int = 0
    requests_at_random: int = 0  # among them
    requests_after_drift: int = 0  # likewise, those that the usual chance would not have made
    requests_answered: int = 0
    requests_unanswered: int = 0
    labels_unasked: int = 0
    rows_without_chance: int = 0
    unasked_rows_dropped: int = 0


class _Saved(msgspec.Struct):
    rows: int = 0
    counters: RequestCounters = msgspec.field(default_factory=RequestCounters)
    allowance: SavedAllowance = msgspec.field(default_factory=SavedAllowance)
    doubts: bytes = b""
    drifted: list[tuple[str | None, float]] = []
    has_run_out: bool = False
    rarity: Rarity = msgspec.field(default_factory=Rarity)
    surprise: Surprise = msgspec.field(default_factory=Surprise)


class _Offer(NamedTuple):
    row: Row
    is_guess: bool  # Until its labels have differed, a model is sure of everything.


class _Answer(NamedTuple):
    key: str | None
    error: float


class Task(Protocol):
    """What it needs of a model's task."""

    @property
    def has_varied(self) -> bool: ...

    def error(self, row: Row, label: str) -> float: ...

    def doubt(self, row: Row) -> tuple[float, Likeliest]: ...

    def note_asked(self) -> None: ...


class Models(Protocol):
    def catch_up(self) -> list[tuple[int, DriftEvent]]:
        """Answer all rows, and return the drift events since the last call, each with its step."""

    def task_of(self, row: Row) -> Task: ...


class Requester:
    """A chance is one in a whole number, which is then the label's weight. So all scores stay exact sums.

    Models answer in batches, but a draw depends on all draws before it. So rows are offered as they come,
    and drawn in that order once their models have answered them.
    """

    _allowance: Allowance
    _drifted: dict[str | None, float]

    def __init__(self, context: Context, models: Models, next_step: Callable[[], int]) -> None:
        self._context, self._models, self._next_step = context, models, next_step
        self._queue: list[tuple[int, _Offer | _Answer | DriftEvent]] = []
        self._load(_Saved())

    def configure(self) -> None:
        settings = self._context.settings
        self.config = settings.labelling
        if self.config is not None:
            self._allowance.configure(self.config, settings.shards)

    def offer(self, row: Row) -> None:
        row.weight = UNDRAWN
        self._queue.append((self._next_step(), _Offer(row, not self._models.task_of(row).has_varied)))

    def draw(self) -> None:
        if self.config is None:
            return
        steps, self._queue = self._queue, []
        steps += self._models.catch_up()
        for _, item in sorted(steps, key=itemgetter(0)):
            if isinstance(item, _Offer):
                self._draw(item, self.config)
            elif isinstance(item, _Answer):
                if self._surprise.add(item.error):
                    self._ask_for_more(item.key)
            elif not (item.recurring or item.ended):
                self._ask_for_more(item.key)

    def note_end(self, row: Row, label: str | None) -> None:
        """An offered row has been sent its label, or has waited in vain."""
        if row.weight == UNDRAWN:
            self.draw()
        if row.is_asked:
            if label is not None and self.config is not None:
                error = self._models.task_of(row).error(row, label)
                self._queue.append((self._next_step(), _Answer(row.key, error)))
            is_answered = label is not None or self._context.settings.default_label is not None  # by silence
            self.counters.requests_answered += is_answered
            self.counters.requests_unanswered += not is_answered
        else:
            self.counters.labels_unasked += label is not None

    def forget_classes(self) -> None:
        """Call it before their places are renumbered."""
        self.draw()
        self._rarity = Rarity()

    def note_dropped(self) -> None:
        self.counters.unasked_rows_dropped += 1

    def counts(self) -> dict[str, int]:
        return msgspec.structs.asdict(self.counters) if self.config or self._rows else {}

    def money(self, now: int) -> dict[str, int]:
        """In millionths, for the period that holds `now`."""
        allowance = Allowance(self._allowance.save())  # a copy, since looking must change nothing
        if self.config is None or self.config.budget is None:
            return {}
        allowance.configure(self.config, self._context.settings.shards)
        allowance.renew(now)
        ledger = allowance.ledger
        ever = ledger.spent + ledger.spent_earlier
        return {"budget": ledger.budget, "spent": ledger.spent, "left": max(ledger.left, 0), "ever": ever}

    def metrics(self, now: int) -> Metrics:
        yield from by_label("labelling_events_total", self.counts())
        if money := {name: amount / MILLIONTHS for name, amount in self.money(now).items()}:
            yield "label_spend_total", (), money.pop("ever")
            yield from by_label("label_budget_amount", money)

    def keep_only(self, share: Share) -> None:
        self._allowance.keep_only(share)
        self._drifted = {key: labels for key, labels in self._drifted.items() if share.has_key(key)}
        if not share.keeps_history:
            self.counters = RequestCounters()

    def save(self, parts: Parts) -> None:
        """Even without the section, so that taking it out and putting it back brings no new money."""
        if self._rows or self._drifted:
            saved = _Saved(
                self._rows,
                self.counters,
                self._allowance.save(),
                self._ranking.save(),
                list(self._drifted.items()),
                self._has_run_out,
                self._rarity,
                self._surprise,
            )
            parts[_PART] = pack_state(_PART, _FORMAT, saved)

    def restore(self, parts: Mapping[str, bytes]) -> None:
        if _PART in parts:
            self._load(unpack_state(parts[_PART], _PART, _FORMAT, _Saved)[0])

    def _load(self, saved: _Saved) -> None:
        self._rows, self.counters, self._has_run_out = saved.rows, saved.counters, saved.has_run_out
        self._allowance, self._ranking = Allowance(saved.allowance), Ranking(saved.doubts)
        self._rarity, self._surprise = saved.rarity, saved.surprise
        self._drifted = dict(saved.drifted)  # by key, how many more labels it may have
        self.configure()

    def _ask_for_more(self, key: str | None) -> None:
        self._drifted[key] = _LABELS_AFTER_DRIFT
        if len(self._drifted) > _MOST_DRIFTED_KEYS:
            del self._drifted[next(iter(self._drifted))]

    def _draw(self, offer: _Offer, config: LabellingConfig) -> None:
        row, allowance, settings, counters = offer.row, self._allowance, self._context.settings, self.counters
        self._rows += 1
        allowance.earn(row.arrived)
        task, doubt = self._models.task_of(row), math.inf
        if looks := config.policy != "random" and allowance.rate < 1 and not offer.is_guess:
            doubt, likeliest = task.doubt(row)
            doubt *= self._rarity.factor(likeliest)
        least, usual, chance = self._chances(row, doubt, config)
        bits = xxh3_128_intdigest(f"{self._rows} {row.origin.id}".encode(), settings.seed)
        luck, rounding = (bits >> 75) / 2**53, bits % 2**53 / 2**53
        weight = _one_in(chance, rounding)
        # Rounding never takes a chance below this, so the rows that pass it are a uniform sample.
        is_random = luck * (int(1 / least) + (1 / least % 1 > 0)) < 1
        has_chance = allowance.allows_one
        row.is_asked = has_chance and luck * weight < 1
        counters.rows_without_chance += not has_chance
        if settings.default_label is None:
            row.weight, row.is_typical = weight * row.is_asked, row.is_asked and is_random
            row.rivals = row.rivals if row.is_typical else None
        else:
            row.weight = 1  # Every row gets a label, so they need no weights.
        if row.is_asked:
            allowance.charge()
            if looks:
                task.note_asked()
            counters.labels_requested += 1
            counters.requests_at_random += is_random
            counters.requests_after_drift += luck * _one_in(usual, rounding) >= 1
            series = "case-label-request" if settings.kind is ACQUIRE else "label-request"
            event_id = self._context.partitions.event_id(series, row.origin)
            request = LabelRequest(event_id, row.origin.id, row.key, 1 / weight)
            self._context.outputs.label_requests.append(request)
        if allowance.is_spent != self._has_run_out:
            self._has_run_out = allowance.is_spent
            if self._has_run_out and config.renew_interval is None:
                self._context.outputs.warnings.append(
                    "the label budget is spent, so no more labels are asked for, and the scores stand still: "
                    "raise labelling.budget, or give a renew_interval"
                )

    def _chances(self, row: Row, doubt: float, config: LabellingConfig) -> tuple[float, float, float]:
        """Return the least chance of any row, this row's usual one, and that with any rise after a drift."""
        allowance = self._allowance
        least = config.random_share * allowance.rate
        if config.policy == "random" or allowance.rate >= 1:
            chance = min(max(allowance.even_chance(), least), 1)
            return chance, chance, chance
        chosen = (allowance.mean_chance() - least) / (1 - least)
        usual = least + (1 - least) * self._ranking.chance(doubt, chosen, allowance.rate)
        # After a drift the model's own doubts say little, so all rows of that key gain alike.
        extra = min(allowance.rate, 1 - usual)
        if row.key in self._drifted:
            self._drifted[row.key] -= extra
            if self._drifted[row.key] >= 0 and allowance.take_savings(extra):
                return least, usual, usual + extra
            del self._drifted[row.key]
        return least, usual, usual


def _one_in(chance: float, rounding: float) -> int:
    """Choose between the two nearest whole numbers, so that the chance is kept on average."""
    lower = max(int(1 / chance), 1)
    return lower + (rounding >= (chance * (lower + 1) - 1) * lower)
