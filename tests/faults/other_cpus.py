"""Runs every kind of pipeline and model as this CPU and as older ones, and compares outputs and states.

    python -m tests.faults.other_cpus

The first run compiles all kernels for each CPU, which takes some minutes.
"""

import argparse
import json
import platform
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__
from xxhash import xxh3_64_hexdigest

from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.budget_feed import BudgetFeed
from tests.support.feed import CONTROL, FEATURES, LABELS, Feed
from tests.support.processes import environment
from thalweg.models.core.vocabulary import SavedFeatures
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.external.own_model import OwnModel
from thalweg.schemas import ChallengerConfig, Definition
from thalweg.schemas.config.decision import DecisionConfig
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.kafka.remote.control import artifact_events
from thalweg.workers.own_model import expert_frames

NAMES = [f"x{place}" for place in range(40)]
ROWS = 6000
_OUTPUTS = ("predictions", "challenger_predictions", "drifts", "queries", "decisions", "alerts")


def _imitating(name, blas, is_hidden):
    hidden = [item for item in __cpu_dispatch__ if __cpu_features__[item] and is_hidden(item)]
    return {
        "NUMBA_CPU_NAME": name,
        "NUMBA_CPU_FEATURES": "",  # or numba would add the host's
        "NPY_DISABLE_CPU_FEATURES": " ".join(hidden),
        "OPENBLAS_CORETYPE": blas,
    }


# The variables that make numba, NumPy and OpenBLAS choose their code as they would on another CPU.
AVX2 = _imitating("haswell", "Haswell", lambda feature: "512" in feature or feature == "X86_V4")
SSE = _imitating("x86-64", "Nehalem", lambda feature: True)
# With this, glibc too does as it would there. Its `exp` and `log` then have other last digits.
_OLD_LIBRARY = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX2,-FMA,-FMA4,-AVX"}


def can_imitate():
    return platform.machine() == "x86_64" and __cpu_features__["AVX2"] and __cpu_features__["FMA3"]


def drifting_rows(count, period):
    """Yield features with a value to predict. Plain arithmetic makes them the same on any CPU.

    The inputs take turns to change their level and only their relation, which the loss alone shows.
    """
    uniform = random.Random(0).random
    for number in range(count):
        phase, shared = number // period, [uniform() - uniform() for _ in range(4)]
        cells = [
            shared[place // 10 if phase % 2 else place % 4] + uniform() / 5 for place in range(len(NAMES))
        ]
        cells[0] += 2 * (phase // 2)
        value = cells[1] * cells[2] + cells[3 + phase] + uniform() / 5
        row = {name: None if uniform() < 0.01 else cell for name, cell in zip(NAMES, cells, strict=True)}
        yield row | {"card": f"c{int(uniform() * 20)}"}, value


def _label(value):
    return "abc"[(value > 0) + (value > 0.5)]


def _write_models(folder):
    """Training is free to depend on the CPU, so all runs get the same files."""
    import lightgbm

    from thalweg.models.embeddings import feature_maps, layers, preprocessing

    rows, values = zip(*drifting_rows(1000, 1000), strict=True)
    X, generator = np.array([[row[name] for name in NAMES] for row in rows], float), np.random.default_rng(0)
    data = lightgbm.Dataset(X, ["abc".index(_label(value)) for value in values], feature_name=NAMES)
    booster = lightgbm.train({"objective": "multiclass", "num_class": 3, "verbose": -1}, data, 20)
    (folder / "expert").write_bytes(
        OwnModel.from_file(booster.model_to_string().encode(), (), "abc").to_bytes()
    )

    def affine(*shape):
        return layers.Affine(generator.normal(size=shape) / 4, generator.normal(size=shape[1]))

    scaling = preprocessing.fit_scaling(X, [False] * len(NAMES), "rank")
    scaled = layers.run_layers(scaling, X)
    width, features = scaled.shape[1], SavedFeatures(NAMES, [None] * len(NAMES), [])
    for name, kind, steps in (
        ("gaussian", "embedding", feature_maps.nystroem(feature_maps.gaussian(scaled[:20], 0.02))),
        ("arc-cosine", "embedding", feature_maps.nystroem(layers.ArcCosine(scaled[:20]))),
        ("fourier", "embedding", feature_maps.fourier(width, 20, 0.02, generator)),
        (
            "student",
            "student",
            [preprocessing.fit_sphere(scaled), affine(width + 1, 20), layers.Relu(), affine(20, 3)],
        ),
    ):
        (folder / name).write_bytes(Artifact.build(kind, name, features, "abc", scaling + steps).to_bytes())


def _predict(folder, artifact=None, expert=False, **settings):
    feed = Feed(explain=True, **settings)
    if expert:
        for frame in expert_frames(OwnModel((folder / "expert").read_bytes()), feed.engine.settings):
            feed.process(frame)
    if artifact:
        for event in artifact_events(Artifact((folder / artifact).read_bytes()), 100_000):
            feed.send(CONTROL, msgspec.json.encode(event))
        feed.command("promote")
    records, labels = [], []
    for number, (row, value) in enumerate(drifting_rows(ROWS, 1000)):
        records.append(
            feed.record(FEATURES, {"id": number, "time": 1_700_000_000 + 60 * number, "features": row})
        )
        labels.append({"id": number, "label": value if settings.get("task") else _label(value)})
        if number >= 50 and settings.get("model") != "none":
            records.append(feed.record(LABELS, labels[-50]))
    feed.apply(records)
    assert feed.drifts
    return feed, feed.engine


def _acquire(_, policy):
    feed = AcquisitionFeed(costs=dict.fromkeys(NAMES[:8], 1), policy=policy)
    for number, (row, value) in enumerate(drifting_rows(ROWS // 3, 1000)):
        feed.decide(str(number), row, label=_label(value))
    return feed, feed.engine


def _spend(_, model, **spending):
    arms = {arm: {"max_cost": 1} for arm in "abcd"}
    feed = BudgetFeed(model=model, budget=ROWS, arms=arms, spending=spending)
    uniform = random.Random(0).random
    for number in range(ROWS // 3):
        decision = feed.request(number, context={"x": uniform(), "odd": number % 2})
        share, feed.now = 1 / (1 + "abcd".index(decision.arm)), feed.now + 1000
        feed.outcome(number, reward=share * uniform(), cost=round(share * uniform(), 4))
    return feed, feed.engines[0]


_WINDOWS = {
    name: Definition(by="card", window="1d", aggregate=name, of=None if name == "count" else "x1")
    for name in ("count", "mean", "std", "distinct")
}
_CASES = {
    **{name: partial(_predict, model="none", drift=name) for name in ("pca", "kpca", "autoencoder")},
    **{
        name: partial(_predict, model=name) for name in ("blend", "plastic-a", "plastic", "efdt", "hoeffding")
    },
    "regression": partial(_predict, task="regression"),
    "windows": partial(_predict, model="blend", entities=["card"], derived=_WINDOWS),
    "flag rate": partial(_predict, positive_label="c", decision=DecisionConfig(flag_rate=0.1)),
    "promotion": partial(
        _predict,
        model="hoeffding",
        auto_promote=True,
        challengers={"new": ChallengerConfig(model="blend", publish=True)},
    ),
    "lightgbm": partial(_predict, model="expert", expert=True),
    "blend with lightgbm": partial(_predict, model="blend", expert=True),
    **{f"ufodt {name}": partial(_acquire, policy=name) for name in ("ec2", "ig", "us", "random")},
    **{name: partial(_spend, model=name, policy="published") for name in ("omega-ucb", "omega-star-ucb")},
    "campaign": partial(_spend, model="omega-star-ucb", randomise=0.1, discount=0.999),
}
# Their products are fused, and so differ where the kernels are compiled without FMA.
_FUSED = {name: partial(_predict, artifact=name) for name in ("gaussian", "arc-cosine", "fourier", "student")}


def _digests(folder):
    for name, case in (_CASES | _FUSED).items():
        feed, engine = case(folder)
        assert not feed.dead_letters, (name, feed.dead_letters[0])
        outputs = [event for use in _OUTPUTS for event in getattr(feed, use, ())]
        state = pack_parts(engine.save(everything=True))
        yield (
            name,
            ([xxh3_64_hexdigest(msgspec.json.encode(item)) for item in outputs], xxh3_64_hexdigest(state)),
        )


def _run(folder, variables):
    command = [sys.executable, "-m", "tests.faults.other_cpus", "--models", folder]
    return json.loads(subprocess.check_output(command, env=environment(**variables)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old-library", action="store_true", help="also report on glibc's code without FMA")
    parser.add_argument("--models", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.models:
        return print(json.dumps(dict(_digests(arguments.models))))
    if not can_imitate():
        sys.exit("This needs an x86-64 CPU with AVX2 and FMA.")
    cpus = [("AVX2", AVX2, _CASES | _FUSED), ("SSE", SSE, _CASES)]
    if arguments.old_library:
        cpus.append(("SSE, glibc too", SSE | _OLD_LIBRARY, {}))
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        _write_models(Path(folder))
        host = _run(folder, {})
        for cpu, variables, promised in cpus:
            for name, (outputs, state) in _run(folder, variables).items():
                ours, our_state = host[name]
                same = sum(a == b for a, b in zip(outputs, ours, strict=False))
                print(
                    f"{cpu}, {name}: {same:,} of {len(ours):,} outputs are the same, and the state",
                    "too" if state == our_state else "differs",
                    *(() if name in promised else ["(not promised)"]),
                    flush=True,
                )
                if name in promised and [outputs, state] != host[name]:
                    failed.append(f"{name} with {cpu}")
    return sys.exit(f"FAILED: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
