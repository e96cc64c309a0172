"""`thalweg budget`: a live pipeline's ledger in words."""

from typing import Any

from thalweg.cli.terminal import describe_counters, print_commands, say, say_some
from thalweg.schemas.section import spell_duration

_LINES_SHOWN = 20


def print_description(found: dict[str, Any]) -> None:
    say(f"{found['pipeline']}: {found['model']} with the {found['policy']} policy, as of {found['as_of']}")
    say(f"Budget {_describe_money(found)}")
    if found["renews_at"]:
        pace = ", and is spent evenly until then" if found["pacing"] == "even" else ""
        say(f"It renews at {found['renews_at']}{pace}")
    if found["total_budget"] is not None:
        say(f"All keys together may spend {found['total_budget']}, of which {found['total_left']} is left")
    if found["uncharged"] != "0":
        say(f"Costs were raised by {found['uncharged']} more than there was money for, which is not charged")
    if found["over_budget"] != "0" or found["overcharged"] != "0":
        say(f"Over budget by {found['over_budget']}; overcharged by {found['overcharged']} in all")
    say(f"Reward {found['reward']:,.6g} for {found['spent_ever']} in all; unsettled: {found['pending']:,}")
    if (delay := found["median_reward_delay"]) and delay >= 1:
        say(f"Half of the rewards come within about {spell_duration(round(1000 * delay))}")
    effects = [
        f"Between the values of {name}, an arm's means differ by about {size:.0%}"
        for name, size in found["features"].items()
    ]
    say_some(effects, _LINES_SHOWN)
    arms = sorted(found["arms"].items(), key=lambda item: -item[1]["pulls"])
    say_some([f"Arm {name}: {_describe_arm(arm)}" for name, arm in arms], _LINES_SHOWN)
    if arms and found["policy"] == "campaign":
        say("The means are the policy's estimates for now: it forgets an arm's past when that arm changes")
    keys = [f"Key {key}: budget {_describe_money(money)}" for key, money in found["keys"].items()]
    say_some(keys, _LINES_SHOWN)
    say(describe_counters(found["counters"]))
    print_commands(found["commands"])


def _describe_money(money: dict[str, Any]) -> str:
    return f"{money['budget']}: spent {money['spent']}, reserved {money['reserved']}, left {money['left']}"


def _describe_arm(arm: dict[str, Any]) -> str:
    text = f"{arm['pulls']:,} pulls"
    if arm.get("mean_reward") is not None:
        text += f", mean reward {arm['mean_reward']:.4g}"
    if arm.get("mean_cost") is not None:
        text += f", mean cost {arm['mean_cost']} of at most {arm['max_cost']}"
    return text + (" (paused)" if arm["paused"] else "")
