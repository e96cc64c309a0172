"""The public classifier that pays for its features."""

import math
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition.arguments import Amount, as_decimal, millionths, read_terms, write_terms
from thalweg.models.acquisition.catalogue import Catalogue, SavedCatalogue, stream_of
from thalweg.models.acquisition.kernels.layout import NONE, UNAVAILABLE
from thalweg.models.acquisition.learner import Played, Step
from thalweg.models.acquisition.settings import (
    CONFIDENCE,
    LABELS_KEPT_AFTER_DRIFT,
    MAX_COST,
    REFER,
    WEIGHED_TWICE,
    AcquisitionSettings,
    ClassPrior,
    Policy,
    Terms,
    ThresholdSearch,
    policy_for,
    tuned_setting,
    usual_policy,
)
from thalweg.models.acquisition.tables import Table
from thalweg.models.core.conventions import Cloneable
from thalweg.models.core.labels import Label, LabelSpace, SavedLabel
from thalweg.models.core.python_rows import as_vector, name_of
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.core.values.reading import FeatureType, InputError, as_text

_KIND = "UFODT model"
_FORMAT = 1
_REFERRED = -2  # in a table's decisions, while the number of classes may still grow


class UfodtCase:
    """One case, from `Ufodt.start`. Any number may be open while the model learns.

    Attributes:
        query: The feature that `answer` must be given next, or None once the case is decided.
        read: The features asked for so far, in order, `query` included.
        cost: The price of those.
        values: The free and the bought values by name, for `Ufodt.learn_one` when the label comes.
        incomplete: The features that were asked for and gave no value.
        label: The decision: a class, or "refer". It is None until then, and if the model knows no class yet.
        probabilities: By label, once the case is decided.
    """

    def __init__(
        self, model: "Ufodt", block: bytearray, step: Step, values: dict[str, Any], cap: int | None
    ) -> None:
        self.query: str | None = None
        self.read: list[str] = []
        self.incomplete: list[str] = []
        self.values = values
        self.label: Label | None = None
        self.probabilities: dict[Label, float] = {}
        self._model, self._block, self._spent, self._cap = model, block, 0, cap
        self._catalogue = model._catalogue
        self._take(step)

    @property
    def cost(self) -> Decimal:
        return as_decimal(self._spent)

    def answer(self, value: Any) -> None:
        """Give the value of `query`, or None if there is none. After an `InputError` the query stands."""
        with self._model._lock:
            if self.query is None:
                raise InputError("unasked_answer", "this case is decided, and asks for nothing more")
            catalogue = self._catalogue
            if catalogue is not self._model._catalogue:
                raise InputError("unasked_answer", "set_params has ended this case: start it again")
            code = catalogue.encode_answer(self._column, value)
            self.values[self.query] = value
            if math.isnan(code):
                self.incomplete.append(self.query)
            catalogue.learner.give(self._block, self._column, code)
            self._take(catalogue.learner.go_on(self._block, self._cap))

    def __repr__(self) -> str:
        state = f"label={self.label!r}" if self.query is None else f"query={self.query!r}"
        return f"<UfodtCase {state} read={self.read} cost={self.cost}>"

    def _take(self, step: Step) -> None:
        orders, self._decision = step
        if not orders:
            self.query, self._block = None, bytearray()
            self.label, self.probabilities = self._model._decision(self._decision)
        else:
            self._column, price = orders[0]
            self.query = self._catalogue.names[self._column]
            self.read.append(self.query)
            self._spent += price


@dataclass(frozen=True, slots=True)
class UfodtRun:
    """What `Ufodt.decide_then_learn` did with a table.

    Attributes:
        labels: The decision for each row, made before its label was learned.
        features: The table's features, in the order of the columns of `read`.
        read: Whether each row asked for each feature.
        cost: The price of all that was read.
    """

    labels: NDArray[Any]
    features: list[str]
    read: NDArray[np.bool_]
    cost: Decimal


class _Saved(msgspec.Struct):
    settings: AcquisitionSettings
    terms: Terms
    catalogue: SavedCatalogue
    labels: list[SavedLabel]
    n_started: int


class Ufodt(Cloneable):
    """Classifies cases whose features cost money, and learns online which ones are worth their price.

    It buys while the expected saving in errors passes the price, decides by least expected cost, and learns
    only from what it bought. The other policies follow Rahbar, Ye, Chen and Haghir Chehreghani, "Efficient
    Online Decision Tree Learning with Active Feature Acquisition" (2023). docs/ufodt.md describes both.

    Args:
        costs: What is for sale: by feature, an amount, or a mapping with "cost", "group" and
            "cost_if_group_paid" for features that share a procedure. Without it, every feature costs 1.
        error_costs: {true class: {decision: cost}}, for every wrong decision. A decision may be "refer".
            Without it, an error costs 200 times the dearest feature.
        derived: Features that are free once others are known: {name: {"ratio" or "difference": [a, b]}}.
        policy: "plan" weighs errors against prices. Of the paper's, "ec2" cuts edges between hypotheses that
            disagree, "ig" is information gain, "us" is uncertainty sampling, and "random" ignores value and
            price. The default is "plan", or "ec2" with `confidence`, `n_hypotheses`, `threshold_search` or
            an `exploration` of 0.
        confidence: For the paper's policies: keep buying until one class is this likely, by default 0.95.
            0 is the published method, and 1 buys everything.
        max_cost: The most that one case may spend, unless it has a limit of its own.
        class_prior: "learned", "uniform" to take rare classes as seriously as common, or {class: share}.
        discount: The share of its counts that the model forgets at each label. It remembers about
            1 / discount labels: higher follows drift sooner, and is noisier.
        exploration: The share of cases that begin by buying a neglected feature. It falls as labels come.
            "plan" also credits a little-known feature in proportion to it.
        n_hypotheses: Higher makes early agreement rarer, and takes more time and memory for each case.
        n_thresholds: How many thresholds a numeric feature takes from its data.
        threshold_search: How a case picks one of them: "exhaustive", or "exp3", which draws fewer numbers.
        thresholds: Your own, by feature, in rising order.
        priors: Expert knowledge as counts, in place of 1: {feature: {class: {category: count}}}, or for a
            feature with `thresholds`, {feature: {class: [count for each bin]}}.
        feature_types: "numeric" or "categorical" by name, for categories that are written as numbers.
        seed: With a case's id, settles all that is drawn for it.

    Example:
        >>> model = Ufodt(costs={"swab": "2.50", "scan": 40})
        >>> for ill in [True, False] * 100:
        ...     case = model.decide({"swab": ill, "scan": ill})
        ...     model.learn_one(case.values, "ill" if ill else "well")
        >>> case = model.start()
        >>> case.query
        'swab'
        >>> case.answer(True)
        >>> case.query, case.label, case.cost
        (None, 'ill', Decimal('2.5'))
    """

    def __init__(
        self,
        costs: Mapping[Any, Amount | Mapping[str, Any]] | None = None,
        *,
        error_costs: Mapping[Any, Mapping[Any, float]] | None = None,
        derived: Mapping[Any, Mapping[str, Any]] | None = None,
        policy: Policy | None = None,
        confidence: float | None = None,
        max_cost: Amount | None = None,
        class_prior: ClassPrior | Mapping[Any, float] = "learned",
        discount: float = 0.0,
        exploration: float = 0.05,
        n_hypotheses: int = 50,
        n_thresholds: int = 9,
        threshold_search: ThresholdSearch = "exhaustive",
        thresholds: Mapping[Any, Iterable[float]] | None = None,
        priors: Mapping[Any, Mapping[Any, Any]] | None = None,
        feature_types: Mapping[Any, FeatureType] | None = None,
        seed: int = 0,
    ) -> None:
        shares = class_prior if isinstance(class_prior, Mapping) else None
        terms = read_terms(
            costs, feature_types or {}, thresholds or {}, priors or {}, error_costs, shares, derived or {}
        )
        tuned = tuned_setting(confidence, n_hypotheses, threshold_search)
        settings = AcquisitionSettings(
            policy=policy_for(policy, terms.needs_plan, tuned, usual_policy(exploration)),
            confidence=CONFIDENCE if confidence is None else confidence,
            max_cost=MAX_COST if max_cost is None else millionths(max_cost, "max_cost"),
            class_prior="learned" if isinstance(class_prior, Mapping) else class_prior,
            discount=discount,
            exploration=exploration,
            n_hypotheses=n_hypotheses,
            n_thresholds=n_thresholds,
            threshold_search=threshold_search,
            seed=seed,
        )
        if error_costs and class_prior == "uniform":
            warnings.warn(WEIGHED_TWICE, stacklevel=2)
        self._labels = LabelSpace()
        for by_class in (priors or {}).values():
            self._labels.number_all(list(by_class))
        self._catalogue = Catalogue(settings, terms, warnings.warn)
        self._n_started = 0
        self._lock = threading.RLock()  # the kernels release the GIL

    def start(
        self, known: Mapping[Any, Any] | None = None, id: object = None, max_cost: Amount | None = None
    ) -> UfodtCase:
        """Open a case with the values that are `known` for free. Without an `id`, cases are numbered."""
        with self._lock:
            return self._start(_named({} if known is None else known), id, None, max_cost)

    def decide(
        self,
        source: Mapping[Any, Any] | Callable[[str], Any],
        known: Mapping[Any, Any] | None = None,
        id: object = None,
        max_cost: Amount | None = None,
    ) -> UfodtCase:
        """Run a case to its end, buying from a function of a feature's name, or from a mapping's keys."""
        if callable(source):
            if not self._catalogue.columns:
                raise InputError("unpriced_feature", "to buy from a function, name the features in costs")
            case, fetch = self.start(known, id, max_cost), source
        else:
            keys, free = _keys(source), _named({} if known is None else known)
            with self._lock:
                self._offer([name for name in keys if name not in free])
                case = self._start(free, id, keys, max_cost)

            def fetch(name: str, /) -> Any:
                return source[keys[name]]

        while case.query is not None:
            case.answer(fetch(case.query))
        return case

    def learn_one(self, x: Mapping[Any, Any], y: Label) -> None:
        """Learn a label, at any time, with a case's `values` or any other row."""
        with self._lock:
            n_classes = len(self._labels.objects)
            number = self._labels.number(y)
            try:
                if number == n_classes:
                    self._check_class(y)
                row = self._catalogue.encode(_named(x), null=UNAVAILABLE)
                if number == n_classes:
                    self._catalogue.add_class(str(as_text(y)))
            except InputError:
                self._labels.truncate(n_classes)
                raise
            self._catalogue.learner.learn(row, number)

    def predict_one(self, x: Mapping[Any, Any]) -> Label | None:
        """Decide on all of these values, and buy nothing. None until a label has been learned."""
        return self._predict(x)[0]

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Label, float]:
        return self._predict(x)[1]

    def decide_then_learn(self, X: Any, y: Any) -> UfodtRun:
        """For each row of an array, a data frame or a list, `decide` and then `learn_one`, but faster."""
        labels = as_vector(y, "y")
        with self._lock:
            table, scratch = Table(self._catalogue, X), LabelSpace().restore(self._labels.save())
            if len(table) != len(labels):
                raise InputError("wrong_shape", f"X has {len(table)} rows but y has {len(labels)} labels")
            classes = scratch.number_all(labels).astype(np.int64)
            for label in scratch.objects[len(self._labels.objects) :]:
                self._check_class(label)
            self._check_operands(table.names)
            self._offer(table.names)
            played = self._play(table, classes, scratch)
            columns = [self._catalogue.columns[name] for name in table.names]
            cost = as_decimal(sum(played.costs.tolist()))
            referred = played.decided == _REFERRED
            decisions = self._labels.look_up(np.where(referred, NONE, played.decided))
            if referred.any():
                decisions[referred] = REFER
            return UfodtRun(decisions, table.names, played.asked[:, columns], cost)

    def forget(self, labels_kept: float = LABELS_KEPT_AFTER_DRIFT) -> None:
        """After a change, discount what was learned until it is worth no more than this many labels."""
        if not 0 < labels_kept < math.inf:
            raise ValueError(f"labels_kept must be a number above 0, not {labels_kept!r}")
        with self._lock:
            self._catalogue.learner.forget(max(labels_kept, 1e-6))

    @property
    def classes(self) -> list[Label]:
        return list(self._labels.objects)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments. Amounts come back as `Decimal`, and the usual policy as None."""
        settings = self._catalogue.learner.settings
        is_usual = settings.policy == "plan" == usual_policy(settings.exploration)
        parameters = msgspec.structs.asdict(settings) | {
            "policy": None if is_usual else settings.policy,
            "confidence": None if settings.confidence == CONFIDENCE else settings.confidence,
            "max_cost": None if settings.max_cost == MAX_COST else as_decimal(settings.max_cost),
        }
        del parameters["ask_together"]
        labels = dict(zip(self._labels.numbers, self._labels.objects, strict=True))
        return parameters | write_terms(self._catalogue.terms, labels)

    def to_bytes(self) -> bytes:
        """The whole model, without its open cases: one loaded from it continues exactly as this would."""
        with self._lock:
            catalogue, labels, n_started = self._catalogue, self._labels.save(), self._n_started
            saved = _Saved(catalogue.learner.settings, catalogue.terms, catalogue.save(), labels, n_started)
            return pack_state(_KIND, _FORMAT, saved)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError` that says why not."""
        saved, _ = unpack_state(data, _KIND, _FORMAT, _Saved)
        model = cls()
        try:
            model._catalogue = Catalogue(saved.settings, saved.terms, warnings.warn, saved.catalogue)
            model._labels.restore(saved.labels)
        except StateError:
            raise
        except ValueError as error:
            raise StateError(f"the saved {_KIND} is damaged: {error}") from None
        if list(model._labels.numbers) != model._catalogue.labels or not 0 <= saved.n_started < 2**62:
            raise StateError(f"the saved {_KIND} is damaged: its parts do not fit together")
        model._n_started = saved.n_started
        return model

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        learner = self._catalogue.learner
        return (
            f"<Ufodt policy={learner.settings.policy!r}: {len(self._catalogue.columns)} features, "
            f"{learner.n_classes} classes, {learner.n_learned} labels learned>"
        )

    def _offer(self, names: list[str]) -> None:
        prices, formulas = self._catalogue.terms.prices, self._catalogue.terms.formulas
        unpriced = [name for name in names if name not in (prices or ()) and name not in formulas]
        if prices is not None and unpriced:
            raise InputError(
                "unpriced_feature", f"feature {unpriced[0]!r} is not in costs: price it, or pass it as known"
            )
        self._catalogue.offer(names)

    def _check_operands(self, names: list[str]) -> None:
        terms = self._catalogue.terms
        for name in terms.in_formulas:
            if name not in (*names, *terms.formulas, *(terms.prices or ())):
                raise InputError("wrong_shape", f"derived reads {name!r}, which is no column of X")

    def _check_class(self, label: Label) -> None:
        terms = self._catalogue.terms
        for setting, listed in ("error_costs", terms.error_costs), ("class_prior", terms.class_shares):
            if listed is not None and as_text(label) not in listed:
                raise InputError("unknown_class", f"{setting} lacks the class {label!r}")

    def _start(
        self,
        known: dict[str, Any],
        case_id: object,
        offered: Mapping[str, Any] | None,
        max_cost: Amount | None,
    ) -> UfodtCase:
        catalogue, text = self._catalogue, as_text(case_id)
        cap = None if max_cost is None else millionths(max_cost, "max_cost")
        row = catalogue.encode(known)
        if offered is not None and not offered.keys() >= catalogue.columns.keys():
            values = np.frombuffer(row).copy()
            closed = [
                name not in offered and name not in catalogue.terms.formulas for name in catalogue.names
            ]
            values[np.isnan(values) & closed] = UNAVAILABLE
            row = values.tobytes()
        block, step = catalogue.learner.start(row, self._n_started if text is None else stream_of(text), cap)
        self._n_started += 1
        given = {
            name: value for name, value in known.items() if not math.isnan(catalogue.look_up(name, value))
        }
        return UfodtCase(self, block, step, given, cap)

    def _play(self, table: Table, classes: NDArray[np.int64], labels: LabelSpace) -> Played:
        catalogue, n_rows, row = self._catalogue, len(table), 0
        offered = np.isin(catalogue.names, table.names)
        played = Played(
            np.empty(n_rows, np.int32), np.empty(n_rows, np.int64), np.zeros((n_rows, len(offered)), bool)
        )
        while row < n_rows:
            into = Played(played.decided[row:], played.costs[row:], played.asked[row:])
            done = catalogue.learner.play(table.rows_from(row), offered, classes[row:], self._n_started, into)
            into.decided[:done][into.decided[:done] == len(catalogue.labels)] = _REFERRED
            row, self._n_started = row + done, self._n_started + done
            if row < n_rows:  # it needs a new code or class
                case = self.decide(table.row(row))
                played.decided[row] = _REFERRED if case._decision == len(catalogue.labels) else case._decision
                played.costs[row] = case._spent
                played.asked[row, [catalogue.columns[name] for name in case.read]] = True
                self.learn_one(case.values, labels.objects[classes[row]])
                row += 1
        return played

    def _predict(self, x: Mapping[Any, Any]) -> tuple[Label | None, dict[Label, float]]:
        with self._lock:
            return self._decision(
                self._catalogue.learner.predict(self._catalogue.encode(_named(x), grow=False))
            )

    def _decision(self, number: int) -> tuple[Label | None, dict[Label, float]]:
        labels = self._labels.objects
        probabilities = dict(zip(labels, self._catalogue.learner.probabilities(), strict=True))
        return [*labels, REFER, None][number], probabilities


def _keys(features: Any) -> dict[str, Any]:
    """Each key by the name that it has as a feature. No value is looked at."""
    if not hasattr(features, "keys"):
        raise InputError("wrong_type", f"expected a mapping of features, not a {type(features).__name__}")
    keys = {key if type(key) is str else name_of(key): key for key in features.keys()}  # noqa: SIM118 (pandas)
    if len(keys) < len(features):
        raise InputError("repeated_name", "two features have the same name")
    return keys


def _named(features: Any) -> dict[str, Any]:
    return {name: features[key] for name, key in _keys(features).items()}
