"""Random histories of settings and commands, after which the slots must still make sense."""

import random

import msgspec
import pytest

from tests.engine.test_challengers import QUICK, STUMP, slots
from tests.engine.test_determinism import random_sizes
from tests.support.artifacts import ring_artifact, ring_rows
from tests.support.feed import CONTROL, FEATURES, LABELS, Feed
from thalweg.schemas import ChallengerConfig
from thalweg.workers.kafka.remote.control import artifact_events

DESIGNS = [("plastic", {}), ("plastic", STUMP), ("efdt", QUICK), ("nearest-mean", {})]
COMMANDS = [("promote", name) for name in (None, None, "main", "a", "b")] + [
    *[("rollback", None), ("rollback", "c"), ("checkpoint", "c"), ("delete-checkpoint", "c")],
    *[("freeze", None), ("resume", None), ("resume", None), ("drop-shadow", None)],
]


@pytest.fixture(scope="module")
def uploads():
    artifacts = map(ring_artifact, ("embedding", "student"))
    return [list(map(msgspec.json.encode, artifact_events(artifact, 10**5))) for artifact in artifacts]


def history(seed, uploads):
    """Return settings, each with the records that follow it."""
    generator, maker, rows, stages = random.Random(seed), Feed(), ring_rows(6000, seed), []
    numbers = iter(range(20, len(rows)))
    for _ in range(6):
        names = generator.sample("ab", generator.randrange(3))
        (model, params), *others = generator.choices(DESIGNS, k=3)
        challengers = {
            name: ChallengerConfig(model=other, params=given, publish=True)
            for name, (other, given) in zip(names, others, strict=False)
        }
        records = []
        for _ in range(5):
            for _, n in zip(range(generator.randrange(120)), numbers, strict=False):
                records.append(maker.record(FEATURES, {"id": n, "site": n % 2, "features": rows[n][0]}))
                records.append(maker.record(LABELS, {"id": n - 20, "site": n % 2, "label": rows[n - 20][1]}))
            command, name = generator.choice(COMMANDS)
            values = (
                generator.choice(uploads)
                if generator.random() < 0.2
                else [{"command": command, "name": name}]
            )
            records += [maker.record(CONTROL, value) for value in values]
        stages.append(
            ({"key_field": "site", "model": model, "params": params, "challengers": challengers}, records)
        )
    return stages


def run(stages, sizes, restarts):
    feed = Feed(**stages[0][0])
    for settings, records in stages:
        learned = slots(feed)[0]["labels_learned"]
        feed.configure(**settings)
        assert slots(feed)[0]["labels_learned"] >= learned
        feed.apply_in_pieces(records, sizes, restarts)
        serving, others = slots(feed)
        running = {item["name"]: (item["model"], item["params"]) for item in (serving, *others.values())}
        running.pop("retiring", None)
        configured = {name: (item.model, item.params) for name, item in settings["challengers"].items()}
        assert running == configured | {"main": (settings["model"], settings["params"])}
    return feed.predictions, feed.challenger_predictions, feed.warnings, feed.dead_letters, slots(feed)


@pytest.mark.parametrize("seed", range(12))
def test_every_configured_model_runs_and_neither_batches_nor_restarts_matter(seed, uploads):
    stages = history(seed, uploads)
    assert run(stages, random_sizes(seed, 100), restarts=True) == run(
        stages, iter(lambda: 10**6, 0), restarts=False
    )
