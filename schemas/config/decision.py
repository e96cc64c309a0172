"""How a prediction's label is chosen from its probabilities."""

from typing import Annotated

from msgspec import Meta

from thalweg.schemas.section import Section, check_names

_Cost = Annotated[float, Meta(ge=0, le=1e15)]
EXAMPLES = {
    "threshold": "threshold = 0.2",
    "flag_rate": "flag_rate = 0.01",
    "error_costs": "error_costs = { fraud = { ok = 1000 }, ok = { fraud = 50 } }",
}


class DecisionConfig(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.decision]` section. `error_costs` goes by true class, then by decided class."""

    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    flag_rate: Annotated[float, Meta(gt=0, lt=1)] | None = None
    error_costs: dict[str, dict[str, _Cost]] | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, name) is not None for name in self.__struct_fields__) != 1:
            raise ValueError("give exactly one of threshold, flag_rate and error_costs")
        if self.error_costs is not None and not any(self.error_costs.values()):
            raise ValueError(f"error_costs is empty: write it as in {EXAMPLES['error_costs']}")
        check_names("the class", *self.classes)

    @property
    def classes(self) -> list[str]:
        """Those that `error_costs` names. Unless it is a true class too, "refer" is only a decision."""
        costs = self.error_costs or {}
        decided = (name for by_decided in costs.values() for name in by_decided if name != "refer")
        return list(dict.fromkeys([*costs, *decided]))
