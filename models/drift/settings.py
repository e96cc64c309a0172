"""What can be set on a detector of input drift."""

from typing import Literal, get_args

import msgspec

EncoderName = Literal["pca", "kpca", "autoencoder"]
Method = Literal["improved", "published"]

_DEFAULT_DELTA = {"improved": 1e-4, "published": 0.05}


class DetectorSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters of `Abcd`, which explains them."""

    encoder: EncoderName = "pca"
    method: Method = "improved"
    delta: float | None = None
    bottleneck: float = 0.5
    training_rows: int = 100
    window: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("encoder", get_args(EncoderName)), ("method", get_args(Method))):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name, value in (("delta", self.level), ("bottleneck", self.bottleneck)):
            if not (isinstance(value, float) and 0 < value < 1):
                raise ValueError(f"{name} must be a number above 0 and below 1, not {value!r}")
        _check_whole("training_rows", self.training_rows, 30, 2000)
        _check_whole("window", self.window, 2 * self.training_rows, 100_000)
        _check_whole("seed", self.seed, -(2**63), 2**64 - 1)

    @property
    def level(self) -> float:
        """`delta`, or the method's default for it."""
        return _DEFAULT_DELTA[self.method] if self.delta is None else self.delta


def _check_whole(name: str, value: object, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}")
