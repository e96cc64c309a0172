import json

import pytest
import typer
from typer.testing import CliRunner

from tests.models.bandits.instances import MEANS
from thalweg.cli.commands.simulate import simulate
from thalweg.models.bandits.campaign.simulation import ArmRow
from thalweg.models.bandits.simulation import POLICIES
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.arms import read_arms
from thalweg.workers.tables import TableError, TableOptions


def run(*arguments):
    app = typer.Typer()
    app.command()(simulate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def arms(tmp_path):
    path = tmp_path / "arms.csv"
    path.write_text("arm,reward,cost\n" + "".join(f"a{n},{r},{c}\n" for n, (r, c) in enumerate(MEANS.T)))
    return path


def test_the_default_policy_finds_the_best_arm(arms):
    result = json.loads(run(arms, "--budget", 1000, "--runs", 500, "--json"))
    assert result["regret"] == pytest.approx(151, rel=0.1)
    assert result["reward"] == pytest.approx(2 * 1000 - result["regret"], rel=0.01)
    assert result["decisions"] == pytest.approx(sum(result["pulls"].values()))
    assert result["best_arm"] == max(result["pulls"], key=result["pulls"].get) == "a4"


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_is_offered_and_stays_within_the_budget(arms, policy):
    assert policy in run("--help")
    for budget in (1, 3, 50.5):
        result = json.loads(run(arms, "--budget", budget, "--policy", policy, "--runs", 5, "--json"))
        assert result["max_spent"] == int(budget)


def test_no_arm_is_called_the_best_where_that_depends_on_the_segment(tmp_path):
    path = tmp_path / "arms.csv"
    path.write_text("arm,reward,cost,segment\nbanner,0.1,1,\nvideo,0.01,1,\nvideo,0.9,1,tv\n")
    printed = run(path, "--budget", 100, "--runs", 1)
    assert "the largest part of it from video" in printed
    assert "best" not in printed


def test_the_seed_fixes_the_result(arms):
    first, again, other = (run(arms, "--budget", 100, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_an_arm_name_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "arms.csv").write_text("arm,reward,cost\n\x1b[2Jad,0.5,0.5\n")
    assert "100.0%  \\x1b[2Jad" in run(tmp_path / "arms.csv", "--budget", 5, "--runs", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget nan", "decimal string"),
        ("--budget -5", "negative"),
        ("--budget 0.5", "at least"),
        ("--budget 1e11", "lower --budget or --runs"),
        ("--budget 9 --policy omega", "did you mean 'omega-ucb'"),
        ("--budget 9 --rho nan", "--rho must be a number"),
        ("--budget 9 --rho 1 --policy bts", "bts has no --rho"),
    ],
)
def test_a_wrong_flag_is_explained(arms, flags, message):
    with pytest.raises(UsageError, match=message):
        run(arms, *flags.split())


@pytest.mark.parametrize(
    "text",
    [
        "arm,reward,cost\n1,0.005,0.25\n01,1,1\n",
        "\ufeffCost; Arm ;Start;Reward\r\n0,25;1;0;0,005\r\n1,000;01;;1\r\n",
        "arm\treward\tcost\n1\t0.5%\t$0.25\n\n01\t100 %\t1e0",
    ],
)
def test_arms_are_read_however_they_were_saved(tmp_path, text):
    (tmp_path / "arms.csv").write_text(text)
    assert read_arms(tmp_path / "arms.csv", TableOptions(), []) == [
        ArmRow("1", 0.005, 0.25),
        ArmRow("01", 1, 1),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,0.5,0", "line 3, the arm is free"),
        ("b,1.5,0.5", "line 3, the reward '1.5' is not from 0 to 1"),
        ("b,0.5,NaN", "line 3, the cost 'NaN' is not a number"),
        ("b,,0.5", "line 3, the reward '' is not a number"),
        ("b,0.5", "line 3, expected 3 cells"),
        ("a,0.5,0.5", "line 3, arm 'a' is repeated"),
        (",0.5,0.5", "line 3, the arm has no name"),
        pytest.param("\n".join(f"{n},1,1" for n in range(10_000)), "limit of 10,000 arms", id="too many"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, rows, message):
    (tmp_path / "arms.csv").write_text(f"arm,reward,cost\na,0.5,0.5\n{rows}\n")
    with pytest.raises(TableError, match=message):
        run(tmp_path / "arms.csv", "--budget", 10)


def test_a_missing_column_is_named(tmp_path):
    (tmp_path / "arms.csv").write_text("arm,reward,price\na,0.5,0.5\n")
    with pytest.raises(TableError, match="named 'cost', but it has 'arm', 'reward', 'price'"):
        run(tmp_path / "arms.csv", "--budget", 10)


def table(tmp_path, text):
    (tmp_path / "arms.csv").write_text(text)
    return tmp_path / "arms.csv"


def test_costs_of_at_most_1_are_chances_only_with_a_warning(tmp_path):
    def result(*flags):
        arguments = [
            str(table(tmp_path, "arm,reward,cost\na,0.5,0.25\n")),
            "--budget",
            "10",
            "--json",
            *flags,
        ]
        outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
        found = json.loads(outcome.stdout)
        return found["costs"], found["published"], found["decisions"] == 40, "--costs real" in outcome.stderr

    app = typer.Typer()
    app.command()(simulate)
    assert result() == ("chances", True, False, True)
    assert result("--costs", "chances") == ("chances", True, False, False)
    assert result("--costs", "real") == result("--reward-delay", "5") == ("real", False, True, False)


def test_a_large_cost_may_have_thousands_and_a_stray_capital_is_noticed(tmp_path):
    path, warnings = table(tmp_path, 'arm,reward,cost,segment\na,0.5,"1,250.5",tv\na,0.5,2,TV\n'), []
    assert [row.cost for row in read_arms(path, TableOptions(), warnings)] == [1250.5, 2]
    assert warnings == ["some segments differ only in their capitals, and count as different ones"]


def test_real_costs_segments_changes_and_delays(tmp_path):
    rows = "a,0.1,3,,\nb,0.1,3,,\nc,0.2,12,,\ndead,0,0,,\na,0.4,3,x,\nb,0.4,3,y,\na,0.05,3,x,1000\n"
    arms = table(tmp_path, "arm,reward,cost,segment,start\n" + rows)
    flags = arms, "--budget", 9000, "--reward-delay", 50, "--runs", 2
    ours, thompson, published = (
        json.loads(run(*flags, "--json", *more)) for more in ((), ("--policy", "thompson"), ("--published",))
    )
    assert ours["oracle_reward"] == pytest.approx(1000 * 0.4 + 2000 * 0.25)
    assert 0 < ours["regret"] < 0.15 * ours["oracle_reward"]
    assert ours["reward"] + ours["regret"] == pytest.approx(ours["oracle_reward"], rel=0.06)
    assert thompson["regret"] > 0
    assert 8988 < ours["max_spent"] <= 9000
    assert ours["pulls"]["dead"] < 0.05 * ours["decisions"] < 0.5 * published["pulls"]["dead"]
    with pytest.raises(UsageError, match="bts knows only costs that are chances"):
        run(*flags, "--policy", "bts")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm,reward,cost,segmnet\na,0.5,2,x\n", "'segmnet' is unknown.* did you mean 'segment'"),
        ("arm,reward,cost,start\na,0.5,2,-1\n", "line 2, the start '-1' is no count"),
        ('arm,reward,cost\na,0.5,"1,500"\n', "line 2, the cost '1,500' may have thousands"),
        ("arm,reward,cost\na,0,0\n", "no arm costs anything"),
    ],
)
def test_a_wrong_campaign_is_named(tmp_path, text, message):
    with pytest.raises(TableError, match=message):
        run(table(tmp_path, text), "--budget", 10)
