"""`thalweg replay` estimates what other settings would have earned, or says why it cannot."""

import json
import random

import pytest
from typer.testing import CliRunner

from tests.support.campaigns import QuickFeed, play, segmented_campaign, write_recording
from thalweg.cli.main import app
from thalweg.workers.engine.core.journal import Slack
from thalweg.workers.errors import UsageError

RATES = {"x": {"a": 0.5, "b": 0.1, "c": 0.3}, "y": {"a": 0.1, "b": 0.5, "c": 0.3}}
PRICES = {"a": 1, "b": 1, "c": 1}
REQUESTS = 1200


def record(folder, requests=REQUESTS, randomise=0.5, spending=(), **settings):
    feed = segmented_campaign(
        RATES, PRICES, requests, 0, spending={"randomise": randomise} | dict(spending), **settings
    )
    return write_recording(feed, folder / "ads.recording")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record(tmp_path_factory.mktemp("recorded"))


def other(folder, arms="abc", budget=10**6, more="", name="other"):
    lines = "".join(f"arms.{arm}.max_cost = 1.5\n" for arm in arms)
    (folder / f"{name}.toml").write_text(
        f'[pipelines.ads]\nmodel = "omega-star-ucb"\nbudget = {budget}\n{lines}{more}'
    )
    return "-c", folder / f"{name}.toml"


def replay(*arguments):
    result = CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(("arms", "budget"), [("abc", 10**6), ("abc", 600)])
def test_the_estimate_is_near_what_the_other_settings_really_earn(recorded, tmp_path, arms, budget):
    estimate = json.loads(replay(recorded, *other(tmp_path, arms, budget), "--json"))["estimate"]
    live = [
        segmented_campaign(RATES, PRICES, REQUESTS, seed, arms=arms, budget=budget).totals()
        for seed in (1, 2, 3)
    ]
    reward, cost = sum(run.reward for run in live) / 3, sum(run.spent for run in live) / 3e6
    for name, truth in (("reward", reward), ("cost", cost)):
        least, most = estimate[f"{name}_interval"]
        # Three standard errors. How often the interval itself holds the truth is for the benchmark to say.
        assert abs(estimate[name] - truth) < 1.5 * (most - least) / 2 < 0.8 * truth
    assert 100 < estimate["effective_sample_size"] < REQUESTS


@pytest.mark.parametrize(
    ("context", "best"),
    [
        (lambda number, _: {"segment": "ab"[number % 2]}, lambda context: context["segment"]),
        (
            lambda _, generator: {arm: generator.random() < 0.4 for arm in "abcd"},
            lambda context: [arm for arm in context if context[arm]],
        ),
    ],
    ids=["segments that take turns", "a feature for each arm"],
)
def test_the_estimate_learns_what_the_context_tells(tmp_path, context, best):
    def live(randomise):
        def outcomes(fields, decision):
            rate = 0.9 if decision.arm in best(fields["context"]) else 0.05
            yield 0, {"cost": 1, "reward": int(generator.random() < rate)}

        generator, arms = random.Random(0), {arm: {"max_cost": 1.5} for arm in "abcd"}
        feed = QuickFeed(budget=10**6, arms=arms, spending={"randomise": randomise})
        play(feed, range(feed.now, feed.now + 1500), lambda n: {"context": context(n, generator)}, outcomes)
        return feed

    path = write_recording(live(0.6), tmp_path / "ads.recording")
    estimate = json.loads(replay(path, *other(tmp_path, "abcd"), "--json"))["estimate"]
    assert estimate["reward"] == pytest.approx(live(0).totals().reward, rel=0.08)


def test_requests_that_name_an_arm_which_is_left_out_still_count(tmp_path):
    feed = QuickFeed(budget=10**6, arms={arm: {"max_cost": 1.5} for arm in "ab"}, spending={"randomise": 1})
    fields, outcome = {"eligible": ["a", "b"]}, {"reward": 1, "cost": 1}
    play(feed, range(feed.now, feed.now + 300), lambda _: fields, lambda *_: [(0, outcome)])
    path = write_recording(feed, tmp_path / "ads.recording")
    estimate = json.loads(replay(path, *other(tmp_path, "a"), "--json"))["estimate"]
    assert (estimate["decisions"], estimate["reward"]) == pytest.approx((300, 300), rel=0.02)


def test_requests_that_pacing_held_back_do_not_prevent_an_estimate(tmp_path):
    path = record(tmp_path, budget=1600, spending={"pacing": "even", "renew_interval": "2500s"})
    result = json.loads(replay(path, *other(tmp_path, "c"), "--json"))
    least, most = result["estimate"]["reward_interval"]
    assert result["spending"]["counters"]["paced"] > 300
    assert 150 < least < 0.3 * REQUESTS < most < 570


def test_the_summary_and_the_report_give_the_estimates(recorded, tmp_path):
    assert "The other settings would have earned" in replay(recorded, *other(tmp_path, "c"))
    both = *other(tmp_path, "c"), *other(tmp_path, "a", name="<i>")
    lines = replay(recorded, *both, "--report", tmp_path / "report.html").splitlines()
    assert (len(lines), "effective sample size" in lines[0], "as recorded" in lines[1]) == (4, True, True)
    page = (tmp_path / "report.html").read_text()
    assert ("What other settings would have earned" in page, "<i>.toml" in page) == (True, False)


@pytest.mark.parametrize(
    ("logged", "wanted", "reason"),
    [
        ({"randomise": 0}, {}, "choices were not random"),
        ({"arms": "ab"}, {}, "they try the arm 'c', and the recording never pulled it"),
        ({"budget": 300}, {}, "its budget had run out"),
        ({"randomise": 0.3, "requests": 250}, {"arms": "c"}, "effective sample size is"),
        ({}, {"more": 'key_field = "site"'}, "keep key_field"),
    ],
)
def test_a_log_that_cannot_support_an_estimate_is_refused(tmp_path, logged, wanted, reason):
    with pytest.raises(UsageError, match=reason):
        replay(record(tmp_path, **{"requests": 500} | logged), *other(tmp_path, **wanted))


def test_the_other_settings_wait_longer_where_the_recording_did(tmp_path):
    """With its wait of a second alone, the policy would hear of next to no reward."""
    feed = segmented_campaign(RATES, PRICES, REQUESTS, 0, spending={"randomise": 0.5})
    stretched = write_recording(feed, tmp_path / "ads.recording", {"outcomes": Slack(60_000, 2**50)})
    hasty = other(tmp_path, more='spending.reward_wait = "1s"\n')
    estimate = json.loads(replay(stretched, *hasty, "--json"))["estimate"]
    assert estimate["reward"] > 0.38 * REQUESTS
