"""`params` and challengers in a configuration, and the stored record of the settings."""

import inspect

import msgspec
import pytest

from thalweg.models import OmegaUcb, Plastic, StateError, Ufodt
from thalweg.models.trees.classifier import Parameters
from thalweg.schemas import ConfigError, load_config
from thalweg.schemas.config import rules
from thalweg.schemas.config.kinds import ACQUIRE, SPEND
from thalweg.schemas.config.pipelines import engine_settings
from thalweg.schemas.config.settings import output_uses
from thalweg.workers.engine.core.stored_settings import load_settings, store_settings
from thalweg.workers.engine.engine import Engine

UFODT = 'model = "ufodt"\ncosts = { a = 1 }\n'
BANDIT = 'model = "omega-ucb"\nbudget = 10\narms = { a = { max_cost = 1 } }\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "thalweg.toml").write_text(f"[pipelines.p]\n{text}")
        return engine_settings(load_config(tmp_path / "thalweg.toml").pipelines["p"])

    return load


def test_every_parameter_of_a_tree_reaches_it(load):
    params = {
        "leaves": "majority",
        "max_bytes": 20_000,
        "delta": 0.1,
        "grace_period": 7,
        "reevaluation_period": 8,
    }
    params |= {"tie_threshold": 0.5, "n_thresholds": 3, "max_depth": 2, "reach": 1, "binary_splits": True}
    assert params.keys() == Parameters.__annotations__.keys()
    lines = "".join(
        f"params.{name} = {msgspec.json.encode(value).decode()}\n" for name, value in params.items()
    )
    settings = load(
        f'model = "plastic"\nmax_model_megabytes = 1\nparams.feature_types.zip = "categorical"\n{lines}'
    )
    learner = Engine(settings).labelled_program.model_set.new_model(None).serving
    assert learner.inner.settings == Plastic(**params)._learner.settings
    assert settings.feature_types == {"zip": "categorical"}


def test_the_parameters_of_ufodt_and_the_bandits_are_their_settings(load):
    for kind, python_class in ((ACQUIRE, Ufodt), (SPEND, OmegaUcb)):
        assert (
            inspect.signature(python_class).parameters.keys() - {"estimate_variance", "error_costs"}
            <= kind.parameters.keys()
        )
    assert load(
        'model = "ufodt"\nparams = { costs = { a = 1 }, confidence = 0.8, policy = "ig", n_thresholds = 4 }'
    ) == load(UFODT + 'policy = "ig"\nacquisition = { confidence = 0.8, n_thresholds = 4 }')
    assert load(BANDIT + "params = { rho = 1, discount = 0.9, estimate_variance = true }") == load(
        BANDIT.replace("omega", "omega-star") + "spending = { rho = 1, discount = 0.9 }"
    )


def test_only_a_challenger_that_publishes_needs_a_topic(load):
    assert output_uses(load("challengers.a = {}")) == output_uses(load(""))
    assert "challenger_predictions" in output_uses(load("challengers.a.publish = true"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("params.max_dept = 3", "p.params.max_dept is no parameter of blend: did you mean 'max_depth'"),
        ("model = 'efdt'\nparams.reach = 3", "p.params.reach is no parameter of efdt"),
        ("params.delta = 2", "p.params.delta must be above 0 and below 1, not 2"),
        ("params.max_depth = '4'", "p.params.max_depth must be a whole number"),
        ("params.kind = 'efdt'", "p.params.kind is no parameter"),
        ("params = 4", "p.params must be a section"),
        ("leaves = 'majority'\nparams.leaves = 'adaptive'", "one setting"),
        ("model = ''", "p.model"),
        ("model_is_named = false", "unknown key"),
        ("task = 'clasification'", "did you mean 'classification'"),
        ("model = 'none'\nparams.delta = 0.1", "no parameter of none: it takes none"),
        (
            UFODT + "params.confidnce = 0.5",
            "p.params.confidnce is no parameter of ufodt: did you mean 'confidence'",
        ),
        (UFODT + "params.confidence = 5", "p.params.confidence: Expected `float` <= 1"),
        (UFODT + "params.confidence = 0.5\nacquisition.confidence = 0.6", "one setting"),
        (UFODT + "challengers.a = {}", 'challengers does not go with model = "ufodt"'),
        (BANDIT + "params.estimate_variance = 1", "must be true or false"),
        (
            "challengers.a.model = 'plastik'",
            "p.challengers.a.model cannot be 'plastik': did you mean 'plastic'",
        ),
        ("challengers.a.model = 'ufodt'", "a pipeline of its own"),
        ("challengers.a.params.delt = 1", "p.challengers.a.params.delt .* did you mean 'delta'"),
        ("challengers.a.params.reach = 0", "p.challengers.a.params.reach must be a whole number from 1"),
        ("challengers.a.parms.reach = 0", "did you mean 'params'"),
        ("challengers.main = {}", "'main' cannot name a challenger"),
        ("challengers.'a b' = {}", "'a b' cannot name a challenger"),
        ("".join(f"challengers.c{n} = {{}}\n" for n in range(5)), "5 challengers, and the limit is 4"),
        ('segments = ["a", "b", "c", "d", "e"]', "5 segments, and the limit is 4"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        "default_label = false\nparams.delta = 0.1\nchallengers.a.model = 'efdt'\ntraining = {}",
        'model = "ufodt"\ncosts = { a = "0.1", b = { cost = 2, group = "g", cost_if_group_paid = 1 } }',
        BANDIT + 'spending = { renew_interval = "1d", renew_from = 2026-01-01T00:00:00+02:00 }',
    ],
)
def test_stored_settings_come_back_the_same(load, text):
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(store_settings(load(text))))
    assert load_settings(stored) == load(text)
    with pytest.raises(StateError, match="format 99"):
        load_settings(stored | {"format": 99})


def test_stored_settings_are_not_judged_by_the_defaults_of_a_later_version(load, monkeypatch):
    stored = store_settings(load(""))
    monkeypatch.setitem(rules._DEFAULTS, "policy", "ig")
    with pytest.raises(ConfigError, match="policy does not go with"):
        load("")
    assert load_settings(stored).policy is None
