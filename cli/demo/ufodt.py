"""`thalweg demo --show ufodt`: a real worker decides which checks to buy on simulated payments."""

import random
from collections import Counter, deque
from typing import Any, NamedTuple

from thalweg.cli.demo.cluster import DemoClient, Say, demo_pipeline
from thalweg.cli.terminal import percent
from thalweg.schemas.acquisition import Answer, Query
from thalweg.schemas.events import FeatureEvent, LabelEvent, Prediction
from thalweg.schemas.money import MILLIONTHS, read_money, write_money


class _Check(NamedTuple):
    """It gives a score with a deviation of 1, which fraud raises by this much before and after the change."""

    price: float
    before: float
    after: float


_CHECKS = {
    "device": _Check(0.02, 4.0, 0.0),
    "address": _Check(0.05, 0.3, 0.3),
    "email_age": _Check(0.1, 1.0, 1.0),
    "phone": _Check(0.25, 0.0, 4.0),
    "bureau": _Check(1.0, 1.5, 1.5),
    "review": _Check(5.0, 4.0, 4.0),
}
_CASES, _CHANGE_AT = 6000, 3000
_FRAUD_RATE = 0.3
_LABEL_DELAY = 50
_MOST_OPEN = 250
_CASES_PER_SECOND = 500  # slow enough to watch
_REPORT_EVERY_CASES = 500


class _Shop:
    """Starts cases, answers their queries, and scores the predictions."""

    def __init__(self, client: DemoClient, say: Say) -> None:
        self.hits = self.cost = self.alarms = 0
        self.bought: Counter[str] = Counter()
        self._is_fraud: list[bool] = []
        self._unlabelled: deque[str] = deque()
        self._recent: list[tuple[bool, Prediction]] = []
        self._random = random.Random(0)
        self._client = client
        self._say = say

    def run(self) -> None:
        while self._client.answered < _CASES:
            for number in self._client.due(_CASES_PER_SECOND, _MOST_OPEN, _CASES):
                self._start_case(number)
            for event in self._client.read(0.01):
                if isinstance(event, Query):
                    self._answer(event)
                elif isinstance(event, Prediction):
                    self._score(event)
                elif event.kind == "performance":
                    self.alarms += 1
                    self._say("The error rate rose, so the model forgets and explores again.")
        self._client.flush()

    def _start_case(self, number: int) -> None:
        fraud = self._random.random() < _FRAUD_RATE
        if number == _CHANGE_AT:
            self._say("From here on, fraud passes the device check, and shows in the phone check instead.")
        self._is_fraud.append(fraud)
        amount = round(self._random.lognormvariate(3.5 + 0.3 * fraud, 1), 2)
        self._client.send("features", FeatureEvent(id=number, features={"amount": amount}))

    def _answer(self, query: Query) -> None:
        number, check = int(query.id), _CHECKS[query.feature]
        shift = (check.before if number < _CHANGE_AT else check.after) * self._is_fraud[number]
        score = round(self._random.gauss(shift, 1), 3)
        self._client.send("answers", Answer(id=query.id, feature=query.feature, value=score))

    def _score(self, prediction: Prediction) -> None:
        hit = prediction.label == self._label(prediction.id)
        self.hits, self.cost = self.hits + hit, self.cost + read_money(prediction.cost)
        self.bought.update(prediction.read or ())
        self._unlabelled.append(prediction.id)
        if len(self._unlabelled) > _LABEL_DELAY:
            oldest = self._unlabelled.popleft()
            self._client.send("labels", LabelEvent(id=oldest, label=self._label(oldest)))
        self._recent.append((hit, prediction))
        if len(self._recent) == _REPORT_EVERY_CASES:
            self._report()

    def _report(self) -> None:
        recent, self._recent = self._recent, []
        reads = Counter(name for _, prediction in recent for name in prediction.read or ())
        shares = ", ".join(f"{name} {count / len(recent):.0%}" for name, count in reads.most_common(3))
        accuracy = percent(sum(hit for hit, _ in recent) / len(recent))
        cost = sum(read_money(prediction.cost) for _, prediction in recent) / len(recent) / MILLIONTHS
        cases = self._client.answered
        self._say(f"{cases:>6,} cases  accuracy {accuracy}  {cost:.2f} a case  bought {shares}")

    def _label(self, case_id: str) -> str:
        return "fraud" if self._is_fraud[int(case_id)] else "genuine"


def demo(brokers: str | None, say: Say) -> dict[str, Any]:
    prices = "".join(f"costs.{name} = {check.price}\n" for name, check in _CHECKS.items())
    everything = sum(read_money(check.price) for check in _CHECKS.values())
    settings = f'model = "ufodt"\n{prices}acquisition.forget_on_drift = true\n'
    say(f"Simulated payments, and fraud checks whose simulated prices add up to {write_money(everything)}.")
    with demo_pipeline(brokers, settings, say, "queries", "predictions", "drift") as client:
        say(f"The worker asks for one check at a time. Labels come {_LABEL_DELAY} cases late.")
        shop = _Shop(client, say)
        shop.run()
    cost, full_cost = write_money(shop.cost), write_money(everything * _CASES)
    say(
        f"Done: accuracy {percent(shop.hits / _CASES)} for {cost}. Buying every check would cost {full_cost}."
    )
    return {
        "cases": _CASES,
        "accuracy": shop.hits / _CASES,
        "cost": cost,
        "cost_of_everything": full_cost,
        "bought": dict(shop.bought),
        "performance_drifts": shop.alarms,
    }
