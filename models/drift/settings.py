"""What can be set on a detector of input drift."""

from typing import Literal

from thalweg.models.core.settings import CheckedSettings

EncoderName = Literal["pca", "kpca", "autoencoder"]
Method = Literal["improved", "published"]

_DEFAULT_DELTA = {"improved": 1e-4, "published": 0.05}


class DetectorSettings(CheckedSettings, frozen=True, kw_only=True):
    """The parameters of `Abcd`, which explains them."""

    encoder: EncoderName = "pca"
    method: Method = "improved"
    delta: float | None = None
    bottleneck: float = 0.5
    training_rows: int = 100
    window: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_choice("encoder", EncoderName)
        self._check_choice("method", Method)
        for name, value in (("delta", self.level), ("bottleneck", self.bottleneck)):
            self._require(name, isinstance(value, float) and 0 < value < 1, "a number above 0 and below 1")
        self._check_whole("training_rows", 30, 2000)
        self._check_whole("window", 2 * self.training_rows, 100_000)
        self._check_whole("seed", -(2**63), 2**64 - 1)

    @property
    def level(self) -> float:
        """`delta`, or the method's default for it."""
        return _DEFAULT_DELTA[self.method] if self.delta is None else self.delta
