"""Which labels a pipeline asks for, when it cannot have them all."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from thalweg.schemas.budget import check_renewal
from thalweg.schemas.money import Amount, read_exact_money, write_money
from thalweg.schemas.section import Section

LabelPolicy = Literal["uncertain", "random"]

LEAST_RATE = 1e-5


class LabellingConfig(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.labelling]` section. Given both a rate and a budget, it keeps to both."""

    rate: float | None = None
    budget: Amount | None = None
    cost: Amount | None = None
    renew_interval: str | None = None
    renew_from: Annotated[datetime, Meta(tz=True)] | None = None
    policy: LabelPolicy = "uncertain"
    random_share: Annotated[float, Meta(ge=0.05, le=1)] = 0.4

    def __post_init__(self) -> None:
        if (self.budget is None) != (self.cost is None):
            raise ValueError("budget and cost go together: give both, as in budget = 500 and cost = 2")
        if self.rate is None and self.budget is None:
            raise ValueError("give a rate, such as rate = 0.05, or a budget and the cost of one label")
        if self.rate is not None and not LEAST_RATE <= self.rate <= 1:
            raise ValueError(
                f"the rate of labels is {self.rate:g}: give a share from {LEAST_RATE:.5f} to 1, "
                "such as 0.05 for 5%"
            )
        check_renewal(self.renew_interval, self.renew_from)
        if self.budget is None and self.renew_interval is not None:
            raise ValueError("renew_interval renews a budget: give budget and cost, or leave it out")
        if self.budget is not None and not self.money(1)[1]:
            raise ValueError("cost is 0: give the price of one label, or a rate in place of the budget")

    def money(self, shards: int) -> tuple[int, int]:
        """A shard's part of the budget and the cost of a label, in millionths. Both may be 0."""
        if self.budget is None:
            return 0, 0
        return read_exact_money(self.budget, "budget") // shards, read_exact_money(self.cost, "cost")


def check_labelling(labelling: LabellingConfig, shards: int) -> None:
    """A budget of 0 is a way to pause."""
    part, cost = labelling.money(shards)
    if labelling.money(1)[0] and part < cost:
        whose = f"each of the {shards} shards has {write_money(part)} of it, which" if shards > 1 else "that"
        raise ValueError(
            f"labelling.budget is {labelling.budget}, and {whose} buys no label at a cost of {labelling.cost}"
        )
