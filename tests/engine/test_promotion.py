"""Promotion goes by log loss, and never to a model that has stopped finding the rare class."""

import numpy as np
import pytest

from tests.engine.test_rollout import upload
from tests.support import trials
from tests.support.feed import Feed
from tests.support.rare_stream import rare_rows, teach
from thalweg.models.core.vocabulary import SavedFeatures
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.layers import Affine
from thalweg.models.embeddings.preprocessing import fit_inputs
from thalweg.schemas import DecisionConfig
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.programs.predict.trial import Totals


def student(slope, log_odds):
    inputs = fit_inputs(np.random.default_rng(0).normal(size=(5000, 1)), [False])
    layers = [inputs, Affine(np.array([[0.0, slope]]), np.array([0.0, log_odds]))]
    return Artifact.build(
        "student", "raw", SavedFeatures(["risk"], [None], []), ["ok", "fraud"], layers, True
    )


def in_shadow_of(serving, shadow, **settings):
    feed = Feed(drift="off", auto_promote=True, **settings)
    teach(feed, rare_rows(500))
    if serving is not None:
        upload(feed, serving)
        feed.command("promote")
    upload(feed, shadow)
    teach(feed, rare_rows(15_000, seed=1))
    return feed, feed.engine.program.slots(list(feed.engine.models.values()))["artifacts"][-1]


def test_a_student_that_never_flags_does_not_replace_the_tree():
    _, shadow = in_shadow_of(None, student(0, -3.5))
    assert (shadow["role"], shadow["significant"], shadow["found"]) == ("shadow", False, 0)
    assert shadow["finds_too_few"]


@pytest.mark.parametrize("settings", [{}, {"decision": DecisionConfig(flag_rate=0.05)}])
def test_nor_does_it_replace_an_overconfident_model_although_its_loss_is_lower(settings):
    feed, shadow = in_shadow_of(student(4, -4), student(0, -3.5), **settings)
    assert (shadow["role"], shadow["significant"], shadow["evidence"] > 100) == ("shadow", False, True)
    assert sum("does not take over despite its log loss" in text for text in feed.warnings) == 1
    feed.command("promote")
    assert "rare labels" in feed.engine.commands[-1].warning


def test_under_a_decision_one_that_finds_nothing_is_held_back_even_beside_another_such():
    _, shadow = in_shadow_of(student(0, -1), student(0, -3.5), decision=DecisionConfig(threshold=0.75))
    assert (shadow["role"], shadow["found"], shadow["rival_found"], shadow["evidence"] > 100) == (
        "shadow",
        0,
        0,
        True,
    )


def test_a_student_with_a_lower_loss_that_finds_as_many_is_promoted():
    _, promoted = in_shadow_of(student(4, -4), student(1.5, -4.5), decision=DecisionConfig(flag_rate=0.05))
    assert (promoted["role"], promoted["automatic"]) == ("serving", True)
    assert promoted["log_loss"] < promoted["rival_log_loss"]


def test_one_that_falls_silent_is_held_back_before_the_serving_model_has_found_any():
    totals = Totals()
    for _ in range(10):
        assert not totals.finds_too_few(EngineSettings())
        totals.add_errors(serving=True, challenger=True, majority=True)
        totals.add_errors(serving=True, challenger=False, majority=False)
    assert totals.finds_too_few(EngineSettings())


def test_promoting_a_worse_model_by_hand_is_warned_of():
    feed, _ = in_shadow_of(student(1.5, -4.5), student(4, -4))
    feed.command("promote")
    assert "log loss was significantly higher" in feed.engine.commands[-1].warning


@pytest.mark.parametrize("scenario", [trials.equal, trials.equal_with_lasting_errors])
@pytest.mark.long
def test_an_equal_challenger_is_seldom_promoted(scenario):
    assert sum(trials.labels_until_promoted(scenario, seed, 15_000) < np.inf for seed in range(100)) <= 2


@pytest.mark.parametrize("scenario", [trials.less_noisy, trials.better_informed])
def test_one_whose_loss_is_a_tenth_lower_is_promoted_soon(scenario):
    assert trials.loss_ratio(scenario) == pytest.approx(0.9, abs=0.005)
    assert np.median([trials.labels_until_promoted(scenario, seed, 30_000) for seed in range(21)]) < 20_000
