"""Estimates what other settings would have earned and spent on a recording's requests.

The other settings learn as they go, so they are rerun, with their own ledger, on outcomes borrowed from one
half of the log. Their choices are then scored on the other half, by the doubly robust estimator: the borrowed
mean, corrected by the true outcome over its propensity wherever the log made the same choice.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import MILLIONTHS
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.budgets.donors import Donors, halves
from thalweg.workers.replay.budgets.log import Logged, ShardLog
from thalweg.workers.replay.budgets.rerun import Rerun, rerun

_RERUNS_PER_HALF = 3
_Z, _T = 1.96, 2.78  # The second is Student's, for the spread between the reruns.
_LEAST_SAMPLE_SIZE = 50
_FEWEST_REWARDS = 10
_FEWEST_PULLS = 30
_MOST_UNSUPPORTED = 0.01  # Up to this share of the decisions only widens the interval.
_BINDING_SHARE = 0.01


class _Choices:
    """The choices of one shard's reruns, beside its log. Each rerun of a half has an equal share."""

    def __init__(self, log: ShardLog) -> None:
        self._requests = log.requests
        self.outcomes = np.array([(logged.reward, logged.cost) for logged in log.requests], float)
        self.errors, self.weights = np.zeros_like(self.outcomes), np.zeros(len(log.requests))
        self.means, self.expected_squares = np.zeros((2, 2))
        self.decisions = self.paced = self.refused = self.spent = 0.0
        self.unsupported: Counter[str] = Counter()  # by reason, over all reruns

    def score(self, runs: list[Rerun], donors: Donors, places: list[int]) -> np.ndarray:
        """Return each rerun's sums of the borrowed means."""
        share, sums = 1 / len(runs), np.zeros((len(runs), 2))
        self.refused += sum(run.refused_for_money for run in runs) * share / 2
        self.spent += sum(run.spent for run in runs) * share / 2
        for place in places:
            logged, arms = self._requests[place], [run.arms[place] for run in runs]
            for number, arm in enumerate(arms):
                if arm is None:
                    continue
                self.decisions += share
                chance, near = logged.chances.get(arm), donors.near(place, arm)
                if near is not None:
                    sums[number] += near.mean
                if near is None or not (chance or logged.paced):
                    self.unsupported[_why_unsupported(logged, arm)] += 1
                elif not chance:
                    self.paced += share
                else:
                    self.expected_squares += share * share * arms.count(arm) * near.variance / chance
                    if arm == logged.arm:
                        self.weights[place] += share / chance
                        self.errors[place] += share / chance * (self.outcomes[place] - near.mean)
        self.means += share * sums.sum(axis=0)
        return sums


class _Scores:
    """Sums over shards. Each pair is of the reward and the cost."""

    def __init__(self) -> None:
        self.by_rerun = np.zeros((2, _RERUNS_PER_HALF, 2))  # of the borrowed means
        self.total, self.variance, self.doubt = np.zeros((3, 2))
        self.weights = self.squared_weights = self.decisions = 0.0
        self.rewards_seen = 0
        self.arms: set[str | None] = set()
        self.unsupported: Counter[str] = Counter()

    def add(self, log: ShardLog, settings: EngineSettings) -> None:
        shard, places = _Choices(log), halves(len(log.requests))
        for half in range(2):
            donors = Donors(log, places[half])
            runs = [rerun(log, settings, donors, 2 * n + half) for n in range(_RERUNS_PER_HALF)]
            self.arms.update(*(run.arms for run in runs))
            self.by_rerun[half] += shard.score(runs, donors, places[1 - half])
        # Pacing holds requests back whoever asks, so those that it let through speak for the others.
        scale = shard.decisions / (shard.decisions - shard.paced or 1)
        errors, weights, share = scale * shard.errors, scale * shard.weights, 1 / _RERUNS_PER_HALF
        total = shard.means + errors.sum(axis=0)
        # An arm that was seldom matched shows little of its variance, so that which is expected is the least.
        variance = np.maximum((errors**2).sum(axis=0), scale**2 * shard.expected_squares)
        if shard.refused > _BINDING_SHARE * len(log.requests) and total[1] > 0:
            # Their budget binds, so dearer pulls would have meant fewer of them, and not more spending.
            ratio = total[0] / total[1]
            variance[0] = max(variance[0], ((errors[:, 0] - ratio * errors[:, 1]) ** 2).sum())
            total *= shard.spent / total[1]
        if not weights.any():
            shard.unsupported["it made none of their choices in a shard"] += round(shard.paced / share)
        self.total += total
        self.variance += variance
        self.doubt += scale * share * shard.unsupported.total() * np.abs(shard.outcomes).max(axis=0)
        self.decisions += shard.decisions
        self.unsupported.update({reason: round(scale * n) for reason, n in shard.unsupported.items()})
        self.weights += weights.sum()
        self.squared_weights += (weights**2).sum()
        self.rewards_seen += int(np.count_nonzero(weights * shard.outcomes[:, 0]))


def estimate(logs: Sequence[ShardLog], settings: EngineSettings) -> dict[str, Any]:
    """Raise a `UsageError` with the reason where the logs cannot support an estimate."""
    _check_propensities(logs)
    scores = _Scores()
    for log in logs:
        if log.requests:
            scores.add(log, settings)
    _check_arms(scores.arms, logs)
    unsupported = scores.unsupported.total() / _RERUNS_PER_HALF
    if unsupported > _MOST_UNSUPPORTED * scores.decisions:
        raise _refusal(
            f"{unsupported / scores.decisions:.0%} of their decisions had no chance in the recording, "
            f"mostly because {scores.unsupported.most_common(1)[0][0]}"
        )
    size = scores.weights**2 / scores.squared_weights if scores.weights else 0.0
    if scores.decisions and (size < _LEAST_SAMPLE_SIZE or scores.rewards_seen < _FEWEST_REWARDS):
        raise _refusal(
            f"the recording made the same choices too seldom: the effective sample size is {size:.0f} with "
            f"{scores.rewards_seen} rewards, and the least is {_LEAST_SAMPLE_SIZE} with {_FEWEST_REWARDS}. "
            "Record for longer, or with a higher spending.randomise"
        )
    # What the settings learn differs from run to run.
    between_reruns = (2 * scores.by_rerun).var(axis=1, ddof=1).mean(axis=0)
    # As in a score interval, few rewards need more room than their own variance shows.
    z = _Z + _Z**2 / 2 / max(scores.rewards_seen, 1) ** 0.5
    margin = np.sqrt(z**2 * scores.variance + _T**2 * between_reruns) + scores.doubt
    (reward, cost), (reward_margin, cost_margin) = (
        (pair / [1, MILLIONTHS]).tolist() for pair in (scores.total, margin)
    )
    return {
        "reward": reward,
        "reward_interval": [reward - reward_margin, reward + reward_margin],
        "cost": cost,
        "cost_interval": [max(cost - cost_margin, 0.0), cost + cost_margin],
        "effective_sample_size": float(size),
        "decisions": scores.decisions,
        "unsupported_decisions": unsupported,
    }


def _check_propensities(logs: Sequence[ShardLog]) -> None:
    requests = [logged for log in logs for logged in log.requests]
    if not any(0 < chance < 1 for logged in requests for chance in logged.chances.values()):
        raise _refusal(
            "the recording's choices were not random, so it has no propensities below 1, and the bandit "
            "replays only as recorded. Record with spending.randomise = 0.1, or try `thalweg simulate`"
        )


def _check_arms(wanted: set[str | None], logs: Sequence[ShardLog]) -> None:
    """A rerun would soon give up an arm without outcomes, however good that is."""
    pulls = Counter(logged.arm for log in logs for logged in log.requests)
    for arm in sorted(filter(None, wanted), key=lambda arm: (pulls[arm], arm)):
        if pulls[arm] < _FEWEST_PULLS:
            seen = f"pulled it only {pulls[arm]} times" if pulls[arm] else "never pulled it"
            raise _refusal(
                f"they try the arm {arm!r}, and the recording {seen}. Leave that arm out, or record until it "
                f"has {_FEWEST_PULLS} pulls"
            )


def _why_unsupported(logged: Logged, arm: str) -> str:
    if logged.chances.get(arm) or logged.paced:
        return f"it pulled the arm {arm!r} too seldom"
    if logged.status in ("wait", "exhausted"):
        return "its budget had run out, and they would have gone on granting"
    if len(logged.chances) == 1:
        return "it did not choose at random then, or had only one arm to choose"
    return f"the arm {arm!r} was paused, retired or unaffordable there"


def _refusal(reason: str) -> UsageError:
    return UsageError(f"there is no estimate for the other settings: {reason}")
