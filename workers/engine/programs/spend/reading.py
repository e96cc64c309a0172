"""Reads the fields of requests and outcomes.

A program may have used the names `context`, `eligible` and `declined` for something else, before they had a
meaning here. So a value of another shape is no reason to refuse its record.
"""

from collections.abc import Collection
from typing import Any

import msgspec

from thalweg.models.core.values.reading import InputError
from thalweg.schemas.budget import MAX_REWARD, SentOutcome
from thalweg.schemas.money import MoneyError, read_money
from thalweg.schemas.section import suggest

_decode_context = msgspec.json.Decoder(dict[str, Any] | None, float_hook=float).decode
_decode_eligible = msgspec.json.Decoder(list[str | int] | None).decode


def read_context(given: msgspec.Raw, ignored: list[str]) -> dict[str, Any]:
    try:
        return (_decode_context(given) or {}) if given else {}
    except (msgspec.DecodeError, UnicodeDecodeError):
        ignored.append("context is no object of features")
        return {}


def eligible_names(eligible: msgspec.Raw, ignored: list[str]) -> list[str] | None:
    try:
        names = _decode_eligible(eligible) if eligible else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        ignored.append("eligible is no list of names, so every arm was eligible")
        return None
    return None if names is None else list(map(str, names))


def barred_arms(eligible: msgspec.Raw, arms: Collection[str], ignored: list[str]) -> Collection[str]:
    if not eligible or (names := eligible_names(eligible, ignored)) is None:
        return ()
    for name in names:
        if name not in arms:
            remedy = suggest(name[:300], arms) if arms else "there is none"
            raise InputError("unknown_arm", f"eligible names {name[:40]!r}, which is no arm: {remedy[:300]}")
    return set(arms).difference(names)


def read_outcome(event: SentOutcome, may_decline: bool) -> tuple[float | None, int | None, bool]:
    """Return the reward, the cost, and whether the grant was declined. One that may have cost was not."""
    reward, cost = event.reward, None
    if reward is not None and not (type(reward) is float and -MAX_REWARD <= reward <= MAX_REWARD):
        reward = _read_reward(reward)
    if event.cost is not None:
        try:
            cost = read_money(event.cost, "cost")
        except MoneyError as error:
            raise InputError("invalid_outcome", str(error)) from None
    is_void = (cost == 0 and not reward) or (cost is None and reward is None)
    if may_decline and is_void and bytes(event.declined) == b"true":
        return 0.0, 0, True
    if reward is None and cost is None:
        raise InputError("invalid_outcome", "the reward and the cost are both absent, null or not finite")
    return reward, cost, False


def _read_reward(given: float | str) -> float:
    try:
        if abs(reward := float(given)) <= MAX_REWARD and "_" not in str(given):  # Python reads "1_0" as 10.
            return reward
    except ValueError:
        pass
    raise InputError("invalid_outcome", f"reward is {given!r:.40}: give a number within ±{MAX_REWARD:g}")
