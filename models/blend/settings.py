"""What can be chosen about a blend."""

from typing import Literal

import msgspec

from thalweg.models.core.settings import CheckedSettings, is_number

Statistic = Literal["mean", "median"]


class BlendSettings(CheckedSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/blend.md says what each trades away. The last two concern a regression alone."""

    max_bytes: int = 64 * 2**20
    max_rows: int = 50_000
    seed: int = 0
    statistic: Statistic = "mean"
    coverage: float = 0.9

    def __post_init__(self) -> None:
        self._check_whole("max_bytes", 2**20, 2**40)
        self._check_whole("max_rows", 100, 10_000_000)
        self._check_whole("seed", 0, 2**32 - 1)
        self._check_choice("statistic", Statistic)
        self._require("coverage", is_number(self.coverage) and 0 < self.coverage < 1, "above 0 and below 1")
        msgspec.structs.force_setattr(self, "coverage", float(self.coverage))
