from tests.support.budget_feed import BudgetFeed
from thalweg.cli.reports.replay_summary import print_spending
from thalweg.workers.replay.budgets.spending import SpendingSummary


def test_a_replay_from_a_snapshot_reports_only_what_came_after_it(capsys):
    feed, summary = BudgetFeed(budget=3), SpendingSummary()
    feed.request(0)
    feed.outcome(0, reward=1, cost=0.75)
    summary.begin(feed.engines[0].program)
    for n in (1, 2, 3):
        feed.request(n)
    feed.outcome(1, reward=0.5, cost=0.25)
    summary.finish(feed.engines[0].program)
    print_spending(summary.result())
    assert capsys.readouterr().out.splitlines() == [
        "3 decisions: 2 granted, 1 told to wait, 0 exhausted; 0 overcharged",
        "Spent 0.25 for a reward of 0.5",
        "At the end, 1 is reserved and 1 is left",
    ]
