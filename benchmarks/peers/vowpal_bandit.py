"""Vowpal Wabbit's contextual bandit in the simulated weeks of advertising, on reward for cost.

    python -m benchmarks.peers.vowpal_bandit FIRST_SEED WORLDS WINDOW_HOURS FLAGS

It prints each world's share of the oracle. A click is learned once its window is over, with the conversion
if that has come by then. With a window of 0 it is learned as a failure, and again when it converts.
"""

import json
import random
import sys
from collections import deque

from vowpalwabbit import Workspace

from benchmarks.campaign_worlds import HOUR, Scenario, World


class Vowpal:
    def __init__(self, world, window, flags):
        self._model = Workspace(f"--cb_explore_adf -q ca --quiet {flags}")
        self._actions = [f"|a arm{arm}" for arm in range(world.scenario.arms)]
        self._window, self._waiting, self._random = window, deque(), random.Random(0)

    def choose(self, now, context, segment):
        while self._waiting and self._waiting[0]["at"] + self._window <= now:
            self._learn(self._waiting.popleft())
        shared = "shared |c " + " ".join(f"{name}={value}" for name, value in context.items())
        chances = self._model.predict([shared, *self._actions])
        (arm,) = self._random.choices(range(len(chances)), chances)
        self._waiting.append(
            click := {"at": now, "shared": shared, "arm": arm, "chance": chances[arm], "reward": 0}
        )
        return arm, click

    def pay(self, click, now, cost):
        click["cost"] = cost

    def convert(self, click, now):
        click["reward"] = 1
        if not self._window:
            self._learn(click)

    def _learn(self, click):
        lines = [click["shared"], *self._actions]
        label = f"0:{-click['reward'] / click['cost']}:{click['chance']}"
        lines[1 + click["arm"]] = f"{label} {lines[1 + click['arm']]}"
        self._model.learn(lines)


if __name__ == "__main__":
    first, count, hours = map(int, sys.argv[1:4])
    worlds = (World(Scenario(), seed) for seed in range(first, first + count))
    print(json.dumps([world.play(Vowpal(world, hours * HOUR, sys.argv[4])) for world in worlds]))
