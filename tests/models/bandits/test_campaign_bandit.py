import copy
import doctest
import math
import random

import msgspec
import numpy as np
import pytest

from benchmarks.campaign_agents import Ours, PerSegment
from benchmarks.campaign_worlds import Scenario, World
from thalweg.models import CampaignBandit, InputError, StateError
from thalweg.models.bandits.campaign import bandit as bandit_module
from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.models.bandits.settings import CampaignSettings, Ranges


def play(bandit, count, rate, context=lambda: None, seed=0):
    uniform, arms = random.Random(seed).random, []
    for _ in range(count):
        choice = bandit.choose(context=(features := context()))
        bandit.learn(choice.number, uniform() < rate(choice.arm, features), 0.5)
        arms.append(choice.arm)
    return arms


def test_the_docstring_example():
    assert doctest.testmod(bandit_module) == (0, 3)


def test_it_beats_thompson_sampling_for_each_segment_with_late_rewards():
    worlds = [World(Scenario(clicks=8000, rate=0.15), seed) for seed in range(3)]
    ours, theirs = (sum(world.play(agent(world)) for world in worlds) for agent in (Ours, PerSegment))
    assert ours > 1.05 * theirs


@pytest.mark.parametrize("first", [lambda number: number, lambda number: number / 1000])
def test_a_number_informs_the_choice_even_if_its_first_values_are_all_small(first):
    def context():
        draws.append(None)
        age = generator.uniform(0, 80)
        return {"age": first(age) if len(draws) < 100 else age, "noise": generator.choice("xyz")}

    generator, draws, bandit = random.Random(1), [], CampaignBandit(["toys", "tea"])
    play(bandit, 3000, lambda arm, context: 0.4 if (arm == "toys") == (context["age"] < 40) else 0.1, context)
    assert [bandit.choose(context={"age": age}).arm for age in (10, 70)] == ["toys", "tea"]
    assert bandit.estimates({"age": 70})["tea"].mean_reward == pytest.approx(0.4, abs=0.1)


def test_a_new_segment_starts_from_what_the_others_have_learned():
    bandit, generator = CampaignBandit(range(6)), random.Random(0)

    def rate(arm, _):
        return 0.5 if arm == "3" else 0.1

    play(bandit, 1000, rate, lambda: {"segment": generator.choice("xyz")})
    assert play(bandit, 50, rate, lambda: {"segment": "new"}).count("3") > 40


def test_only_the_arm_that_changes_is_forgotten():
    bandit, rates = CampaignBandit(["a", "b"], randomise=0.2), {"a": 0.5, "b": 0.3}
    play(bandit, 3000, lambda arm, _: rates[arm])
    before, rates["a"] = bandit.estimates(), 0.15
    assert play(bandit, 400, lambda arm, _: rates[arm], seed=1)[200:].count("b") > 150
    after = bandit.estimates()
    assert after["a"].observations < 200 < before["b"].observations < after["b"].observations
    assert before["a"].observations > 2400


def test_corrections_of_what_was_forgotten_take_back_only_what_is_left_of_it():
    bandit = CampaignBandit({"a": {"max_cost": 3}})
    for number in range(1100):
        bandit.learn(bandit.choose().number, 1, 3 if number < 1000 else 0.4)
    for number in range(1000):
        bandit.learn(number, cost=2.5)
    assert 0 < bandit.estimates()["a"].mean_cost < 0.6


def test_saving_and_loading_at_random_points_changes_nothing():
    def history(cuts):
        bandit = CampaignBandit(range(4), reward_wait=100.0, randomise=0.1, discount=0.999, seed=3)
        generator, choices = random.Random(0), []
        for now in range(600):
            bandit = copy.deepcopy(bandit) if now in cuts else bandit
            if now == 300:
                bandit.retire_arm(choices[-1].arm)
                bandit.add_arm("late", max_cost=2)
                bandit.pause_arm("late")
            context = {"x": generator.random(), f"c{now // 200}": generator.choice("ab"), "n": now % 3}
            choices.append(bandit.choose(context=context, now=now))
            bandit.learn(choices[-1].number, cost=generator.random())
            earlier = generator.choice(choices[-150:]).number
            if (luck := generator.random()) < 0.4:
                bandit.decline(earlier) if luck < 0.05 else bandit.learn(earlier, generator.randrange(2))
        return choices, bandit.estimates(), bandit.to_bytes()

    assert history({0, 2, 301, *np.random.default_rng(1).integers(600, size=10)}) == history(())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bandit: bandit.choose(eligible=["c"]), "no arm 'c'"),
        (lambda bandit: bandit.choose(eligible="a"), "list of names"),
        (lambda bandit: bandit.choose(context=[1]), "dictionary"),
        (lambda bandit: bandit.choose(now=math.nan), "now must be"),
        (lambda bandit: bandit.learn("a", 1, 1), "not the number of a choice"),
        (lambda bandit: bandit.learn(0), "give the reward"),
        (lambda bandit: bandit.learn(0, math.inf), "the reward must be"),
        (lambda bandit: bandit.learn(0, 1, -1), "cannot be negative"),
        (lambda bandit: bandit.pause_arm("c"), "no arm 'c'"),
    ],
)
def test_a_wrong_call_is_explained_and_changes_nothing(call, message):
    bandit = CampaignBandit(["a", "b"])
    bandit.choose()
    before = bandit.to_bytes()
    with pytest.raises(InputError, match=message):
        call(bandit)
    assert bandit.to_bytes() == before


def test_it_has_no_choice_without_an_arm_that_is_eligible_and_affordable():
    bandit = CampaignBandit.from_bytes(CampaignBandit().to_bytes())
    assert (bandit.choose(), bandit.estimates()) == (None, {})
    bandit.add_arm("a", max_cost=2)
    assert (bandit.choose(1.5), bandit.choose(eligible=[]), bandit.choose(2).arm) == (None, None, "a")
    with pytest.warns(UserWarning, match="feature 'tags'"):
        bandit.choose(context={"tags": ["x"]})


def test_damaged_state_is_refused():
    policy = CampaignPolicy(CampaignSettings(), {"a": Ranges(), "b": Ranges()})
    policy.choose(1.0, 0.0, 0.0)
    saved = policy.save()
    policy.state.waiting["arm"] = 2
    for damage in ({"since": {"a": 0}}, {"arrays": {}}, {"arrays": policy.save().arrays}):
        with pytest.raises(StateError, match="damaged"):
            CampaignPolicy.restore(CampaignSettings(), msgspec.structs.replace(saved, **damage))


@pytest.mark.parametrize("delay", [lambda luck: 600, lambda luck: 600 * luck.lognormvariate(0, 1)])
def test_requests_that_come_in_bursts_are_no_change(delay):
    bandit, generator = CampaignBandit(["a"], reward_wait=40_000), random.Random(0)
    for start in range(0, 150_000, 50_000):
        numbers = [bandit.choose(now=start).number for _ in range(2000)]
        for late, number in sorted((delay(generator), number) for number in numbers):
            if generator.random() < 0.3:
                bandit.learn(number, reward=1, now=start + late)
    bandit.choose(now=200_000)
    known = bandit.estimates()["a"]
    assert (known.observations, known.mean_reward) == (6000, pytest.approx(0.3, abs=0.02))


@pytest.mark.parametrize("seed", range(4))
def test_a_cheap_arm_does_not_keep_a_dear_and_better_one_from_being_tried(seed):
    rates, prices = {"banner": 0.05, "video": 0.5}, {"banner": 0.4, "video": 2.5}
    bandit = CampaignBandit({arm: {"max_cost": price} for arm, price in prices.items()}, seed=seed)
    generator, spent = random.Random(seed), dict.fromkeys(prices, 0)
    while choice := bandit.choose(1000 - sum(spent.values())):
        bandit.learn(choice.number, reward=generator.random() < rates[choice.arm], cost=prices[choice.arm])
        spent[choice.arm] += prices[choice.arm]
    assert spent["video"] > 700
