"""Learns how late rewards come, and counts each waiting pull by how much of its chance has passed."""

from typing import Any

from thalweg.models.bandits.campaign.changes import watch
from thalweg.models.bandits.campaign.layout import NO_ARM, REWARD, STAGE_STARTS, State, add_to_cells
from thalweg.models.core.compiled import inlined, inner

_SMALLEST_STEP = 0.005
_KNOWN_SHARE, _KNOWN_REWARDS = 0.9, 20
_DOUBTED_REWARDS = 3.0  # A stage that few pulls have reached cannot claim most of the chance.
# Unless few pulls are silent, some arm's failures may go untold, and a long silence must count as one.
_MOST_TOLD, _FEW_SILENT_SHARE, _FEW_SILENT = 0.9, 0.4, 10


@inner
def advance(state: State, now: float) -> None:
    """Move the pulls into the stages of their ages, and close those whose wait is over."""
    head, size = state.head[0], len(state.waiting)
    for number in range(1, len(state.stages)):
        stage = state.stages[number]
        serial = max(stage["entered"], head["first"])
        while serial < head["end"] and state.waiting[serial & (size - 1)]["at"] + STAGE_STARTS[number] <= now:
            pull = state.waiting[serial & (size - 1)]
            if pull["arm"] != NO_ARM:
                _reweigh(state, serial, stage["passed"])
                if head["known"]:
                    show_to_watch(state, pull, _due_weight(state, pull, stage["begun"]))
            serial += 1
        stage["entered"] = serial
    while head["first"] < head["end"]:
        pull = state.waiting[head["first"] & (size - 1)]
        if pull["arm"] != NO_ARM:
            if pull["at"] + head["wait"] > now:
                break
            set_weight(state, head["first"], 1.0, 0.0)
            show_to_watch(state, pull, 1.0)
        head["first"] += 1


@inner
def set_weight(state: State, serial: int, weight: float, reward: float) -> None:
    """Also add to the pull's reward."""
    place = serial & (len(state.waiting) - 1)
    pull = state.waiting[place]
    step = weight - pull["weight"]
    add_to_cells(state.cells, state.waiting_rows[place], pull["arm"], REWARD, step, reward, -step)
    pull["weight"] = weight
    pull["unwatched"] += reward


@inner
def show_to_watch(state: State, pull: Any, weight: float) -> None:
    """Successes and silent pulls of one age are shown together, or a burst of either would seem a change.

    At a weight of 1, the pull waits no longer.
    """
    step = max(weight - pull["watched"], 0.0)
    if step > 0 or pull["unwatched"] != 0:
        watch(state, pull["arm"], REWARD, step, pull["unwatched"], pull["lift"])
    pull["watched"] += step
    pull["unwatched"] = 0.0
    if weight == 1:
        pull["arm"] = NO_ARM


@inlined
def _due_weight(state: State, pull: Any, passed: float) -> float:
    """Pulls that have reported count in full. The silent ones get what makes the mean weight `passed`."""
    succeeding = min(pull["lift"] * state.sides[pull["arm"], REWARD]["overall"], 0.99)
    reporting, passed = succeeding + (1 - succeeding) * state.head[0]["told"], min(passed, 0.999)
    return float(max(passed * (1 - reporting) / (1 - passed * reporting), pull["least_weight"]))


@inlined
def _reweigh(state: State, serial: int, passed: float) -> None:
    pull = state.waiting[serial & (len(state.waiting) - 1)]
    if pull["arm"] != NO_ARM:
        weight = _due_weight(state, pull, passed)
        if abs(weight - pull["weight"]) > _SMALLEST_STEP:
            set_weight(state, serial, weight, 0.0)


@inlined
def trust_in_zeros(state: State) -> float:
    """The weight of a reward of 0, which is less than 1 where callers go on to replace them."""
    head = state.head[0]
    share = head["revisions"] / max(head["rewards"], 1.0)
    return 1.0 if share < 0.05 else float(1 - share)


@inlined
def note_reward(state: State, age: float, revises: bool) -> None:
    head, number = state.head[0], 0
    while number + 1 < len(state.stages) and STAGE_STARTS[number + 1] <= age:
        number += 1
    state.stages[number]["rewards"] += 1
    head["rewards"] += 1
    head["revisions"] += revises
    if head["rewards"] >= head["reweigh_at"]:  # Much has been learned since the weights were given.
        head["reweigh_at"] = int(1.5 * head["rewards"]) + 1
        reweigh_all(state)
    else:
        fit_delays(state)


@inner
def reweigh_all(state: State) -> None:
    fit_delays(state)
    head, serial = state.head[0], state.head[0]["first"]
    for number in range(len(state.stages) - 1, -1, -1):
        while serial < (state.stages[number]["entered"] if number else head["end"]):
            _reweigh(state, serial, state.stages[number]["passed"])
            serial += 1


@inner
def fit_delays(state: State) -> None:
    """A stage's rate is its rewards over the pulls that have been through it, so young pulls bias nothing.

    `told` is the share of the failures that are reported, and not only left to their deadline. The delays
    are `known` once the oldest pulls have ceased to bring rewards.
    """
    head, stages = state.head[0], state.stages
    if head["rewards"] == 0:
        return
    stages[0]["entered"] = head["end"]
    doubt = _DOUBTED_REWARDS * head["end"] / (head["rewards"] + _DOUBTED_REWARDS)
    total = 0.0
    for number in range(len(stages)):
        beyond = stages[number + 1]["entered"] if number + 1 < len(stages) else head["first"]
        within = max(stages[number]["entered"] - beyond, 0)
        # Pulls are half way through their stage, unless nothing is known of a later age.
        progress = 1 - 0.5 * min(beyond / max(within, 1), 1.0)
        rate = stages[number]["rewards"] / (beyond + progress * within + doubt)
        stages[number]["begun"], stages[number]["passed"] = total, total + progress * rate
        total += rate
    due, head["known"] = float(head["first"]), 0.0
    for number in range(len(stages)):
        stages[number]["begun"] /= total
        stages[number]["passed"] /= total
        beyond = stages[number + 1]["entered"] if number + 1 < len(stages) else head["first"]
        due += stages[number]["passed"] * max(stages[number]["entered"] - beyond, 0)
        if stages[number]["begun"] > _KNOWN_SHARE and beyond * total >= _KNOWN_REWARDS:
            head["known"] = 1.0
    # Where most failures are reported, silence is more likely a late report than a failure.
    told = head["zeros"] / max(due - head["rewards"], 1.0)
    silent = head["end"] - head["rewards"] - head["zeros"]
    most = 1.0 if silent <= _FEW_SILENT_SHARE * head["zeros"] + _FEW_SILENT else _MOST_TOLD
    head["told"] = min(max(2 * told - 0.2, 0.0), most) * trust_in_zeros(state)
