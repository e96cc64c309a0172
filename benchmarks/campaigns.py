"""The campaign policy beside Thompson sampling and Vowpal Wabbit; its pacing, its estimates and its speed.

The policy's constants and Vowpal Wabbit's settings were chosen on the worlds with seeds below 100.
"""

import json
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec
import numba
import numpy as np

from benchmarks.campaign_agents import Ours, PerSegment, PlainThompson, Published
from benchmarks.campaign_worlds import DAY, HOUR, Scenario, World
from tests.support.campaigns import paced_days, segmented_campaign, write_recording
from tests.support.data import ROOT
from thalweg.models.bandits.campaign import kernels
from thalweg.models.bandits.campaign.contexts import ContextLimits
from thalweg.schemas import PipelineConfig
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.from_recording import RecordingReplay
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.variant import Variant

FIRST_SEED, FIRST_LOG = 1000, 2000
# The hours for which a click waits for its conversion, and the flags.
VOWPAL_SETTINGS = [(0, "--squarecb --gamma_scale 30"), (0, "--squarecb --gamma_scale 1000")]
_SILENT = Reporter(*[lambda *_: None] * 3)
OTHER_SCENARIOS = {
    "Nine more features of noise": Scenario(noise_features=9),
    "Segments shown only by a number": Scenario(as_number=True),
    "No arm changes": Scenario(changes=False),
    "Conversions 12 h late": Scenario(median_delay=12 * HOUR),
    "Conversions a minute late": Scenario(median_delay=60),
    "Rates near 1%": Scenario(rate=0.01),
    "Rates near 25%, 6 arms, 6,000 clicks": Scenario(rate=0.25, arms=6, clicks=6000),
    "Segments differ twice as much": Scenario(preference=1.0),
    "Twelve segments": Scenario(segments=12),
}
PACING_CASES = {
    "Costs at once": {},
    "Costs up to an hour late": {"cost_delay": 1000 * HOUR},
    "Hardly any traffic at night": {"depth": 0.98},
    "Even traffic": {"depth": 0.0},
    "Traffic for 1.2 times the budget": {"daily": 2400},
    "Traffic for 10 times the budget": {"daily": 6000, "budget": 300},
    "The best arm too cheap to spend it": {"dear_arm": True},
    "Five keys under a total_budget": {"total_budget": 1000},
}


def shares(scenario: Scenario, agent: type, worlds: int) -> np.ndarray:
    made = (World(scenario, FIRST_SEED + number) for number in range(worlds))
    return np.array([world.play(agent(world)) for world in made])


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    value = ours.mean() / theirs.mean()
    error = (ours - value * theirs).std(ddof=1) / len(ours) ** 0.5 / theirs.mean()
    return f"{value:.3f} ± {error:.3f}"


def show_earnings(worlds: int, peers_python: str) -> None:
    def show(name: str, theirs: np.ndarray) -> None:
        print(f"{name:58}{theirs.mean():8.3f}{ratio(ours, theirs):>18}", flush=True)

    print(f"\nConversions for the money over {worlds} worlds: share of an oracle's, and ours over it")
    ours = shares(Scenario(), Ours, worlds)
    print(f"{'The campaign policy':58}{ours.mean():8.3f}")
    show("Thompson sampling for each segment", shares(Scenario(), PerSegment, worlds))
    show("Thompson sampling", shares(Scenario(), PlainThompson, worlds))
    show("The published policy", shares(Scenario(), Published, worlds))
    for hours, flags in VOWPAL_SETTINGS:
        command = [
            peers_python,
            "-m",
            "benchmarks.peers.vowpal_bandit",
            *map(str, (FIRST_SEED, worlds, hours)),
        ]
        output = subprocess.run([*command, flags], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        show(f"Vowpal Wabbit, {hours} h, {flags}", np.array(json.loads(output)))
    alike = Scenario(preference=0, shows_segment=False)
    ours = shares(replace(alike, noise_features=10), Ours, worlds)
    print(f"{'Where segments are alike: with ten features of noise':58}{ours.mean():8.3f}")
    show("    without a context", shares(alike, Ours, worlds))


def show_scenarios(worlds: int) -> None:
    print(f"\nOther scenarios, {worlds} worlds each\n{'':40}{'ours':>8}{'Thompson for each segment':>28}")
    for name, scenario in OTHER_SCENARIOS.items():
        ours, theirs = (shares(scenario, agent, worlds) for agent in (Ours, PerSegment))
        print(f"{name:40}{ours.mean():8.3f}{theirs.mean():8.3f}{ratio(ours, theirs):>20}", flush=True)


def show_pacing() -> None:
    print(f"\nEven pacing over four days\n{'':40}{'least spent in a day':>22}{'largest gap from day 2':>24}")
    for name, case in PACING_CASES.items():
        spent, gaps = paced_days(np.random.default_rng(FIRST_SEED), **case)
        print(f"{name:40}{min(spent):22.1%}{max(gaps[1:]):24.1%}", flush=True)


def show_coverage(logs: int, requests: int = 2500, truth_runs: int = 12) -> None:
    """The truth is the mean of live runs of the other settings. A refused log counts as a miss."""
    rates = {"x": {"a": 0.3, "b": 0.1, "c": 0.2, "d": 0.3}, "y": {"a": 0.1, "b": 0.3, "c": 0.2, "d": 0.25}}
    prices = {"a": 1, "b": 1, "c": 1, "d": 2}
    paced = {"budget": 3500, "spending": {"pacing": "even", "renew_interval": "5000s"}}
    cases = {  # the settings of the log, and the other settings
        "Without the two best arms": ({}, {"arms": "cd"}),
        "Exploring much more": ({}, {"spending": {"rho": 10}}),
        "The published policy": ({}, {"spending": {"policy": "published", "reward_wait": None}}),
        "A budget that runs out": ({}, {"budget": 1500}),
        "Less budget than one that ran out": ({"budget": 2400}, {"budget": 1800}),
        "Paced, without the two best arms": (paced, paced | {"arms": "cd"}),
    }
    print(f"\nThe 95% interval for other settings, over {logs} logs of {requests:,} requests")
    print(f"{'':36}{'true reward':>12}  estimate  margin  holds it  the cost  refused")
    everything: Counter[str] = Counter()
    for number, (name, (logged, other)) in enumerate(cases.items()):
        runs = [segmented_campaign(rates, prices, requests, seed, **other) for seed in range(truth_runs)]
        truth = np.mean([(feed.totals().reward, feed.totals().spent / 1e6) for feed in runs], axis=0)
        variant = Variant(name, {}, msgspec.convert(runs[0].given, PipelineConfig))
        counts: Counter[str] = Counter()
        for seed in range(FIRST_LOG + number, FIRST_LOG + logs, len(cases)):
            randomised = logged | {"spending": logged.get("spending", {}) | {"randomise": 0.3}}
            feed = segmented_campaign(rates, prices, requests, seed, **randomised)
            with tempfile.TemporaryDirectory() as folder:
                path = write_recording(feed, Path(folder) / "log")
                try:
                    found = RecordingReplay(path, variant, False, _SILENT).run(None)["estimate"]
                except UsageError:
                    counts.update(logs=1, refused=1)
                    continue
            (least, most), (cheapest, dearest) = found["reward_interval"], found["cost_interval"]
            counts.update(logs=1, estimate=found["reward"], margin=(most - least) / 2)
            counts.update(reward=int(least <= truth[0] <= most), cost=int(cheapest <= truth[1] <= dearest))
        everything.update(counts)
        given = max(counts["logs"] - counts["refused"], 1)
        means = f"{truth[0]:12.0f}{counts['estimate'] / given:10.0f}{counts['margin'] / given:8.0f}"
        print(f"{name:36}{means}{_coverage(counts)}", flush=True)
    print(f"{'All':66}{_coverage(everything)}")


def _coverage(counts: Counter[str]) -> str:
    held = (f"{counts[name] / counts['logs']:10.1%}" for name in ("reward", "cost"))
    return f"{''.join(held)}{counts['refused']:9}"


@numba.njit
def _decide_often(start: float, step: float, all_rows: np.ndarray, arrays: tuple) -> None:
    for number in range(len(all_rows)):
        for place in range(all_rows.shape[1]):
            arrays[-1][place] = all_rows[number, place]
        kernels.choose(start + number * step, start + number * step, np.inf, 0.0, *arrays)


def show_speed() -> None:
    """Each timing goes on from a week with ten features, and includes aging the pulls and refitting."""
    world = World(Scenario(noise_features=9), FIRST_SEED)
    started = time.process_time()
    world.play(agent := Ours(world))
    from_python = 1e6 * (time.process_time() - started) / world.scenario.clicks
    policy, step = agent.bandit._policy, 7000 * DAY / world.scenario.clicks
    rows = np.array([policy.encode(context, ContextLimits(), []) for context in world.contexts[-1000:]])
    assert rows.shape[1] == 10
    assert policy.state.head["end"] - policy.state.head["first"] + len(rows) <= len(policy.state.waiting)
    print("\nCPU µs with ten features and twelve arms")
    for name, telling in (("as learned", False), ("with every feature made to matter", True)):
        timings = []
        for _ in range(21):
            state = type(policy.state)(*(array.copy() for array in policy.state))
            if telling:
                state.features["spread"], state.head["fitted_at"] = 0.1, 2**62
            started = time.process_time()
            _decide_often(7000 * DAY, step, rows, tuple(state))
            timings.append(1e6 * (time.process_time() - started) / len(rows))
        print(f"A decision in the kernel, {name}: {np.median(timings):.1f}")
    print(f"A decision and its outcome through CampaignBandit, with the simulation: {from_python:.0f}")
