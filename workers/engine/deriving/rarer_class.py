"""Which class a label rate refers to, where nobody has named one."""

import msgspec

_SURELY_POSITIVE = ("1", "true")


class RarerClass(msgspec.Struct):
    """Windows keep the share of the labels that differ from the first. That is turned round if need be."""

    first: str | None = None
    second: str | None = None
    first_is_rarer: bool = False
    labels: int = 0
    lead_of_first: int = 0

    def add(self, label: str) -> bool:
        """Return whether it is of a third class."""
        if self.first is None:
            self.first, self.first_is_rarer = label, label in _SURELY_POSITIVE
        if label != self.first and self.second is None:
            self.second = label
        self.labels += 1
        self.lead_of_first += 1 if label == self.first else -1
        # A model must relearn the feature at each turn, so chance alone is to cause none.
        if self.second is not None and self.lead_of_first**2 > 16 * self.labels:
            self.first_is_rarer = self.lead_of_first < 0
        return label not in (self.first, self.second)
