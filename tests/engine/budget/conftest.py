import pytest

from tests.support.budget_feed import BudgetFeed


@pytest.fixture(params=["campaign", "published"])
def each_policy(request, monkeypatch):
    monkeypatch.setattr(BudgetFeed, "policy", request.param)
    return request.param
