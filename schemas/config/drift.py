"""A pipeline's `drift_params`."""

from typing import TYPE_CHECKING, Literal

from thalweg.schemas.section import Section, check_names

if TYPE_CHECKING:
    from thalweg.models.drift.settings import DetectorSettings

Encoder = Literal["pca", "kpca", "autoencoder"]

_FEWEST_FALSE_ALARMS, _MOST_FALSE_ALARMS = 1e-6, 1000


class DriftParams(Section, frozen=True, kw_only=True):
    """All but the first two are `Abcd`'s. Without `encoder` and `seed`, it has the pipeline's."""

    false_alarms_per_million: float = 0.01
    ignore: list[str] = []
    encoder: Encoder | None = None
    method: Literal["improved", "published"] = "improved"
    delta: float | None = None
    bottleneck: float = 0.5
    training_rows: int = 100
    window: int = 1000
    seed: int | None = None
    feature_types: dict[str, Literal["numeric", "categorical"]] = {}

    def detector(self, encoder: Encoder, seed: int) -> "DetectorSettings":
        from thalweg.models.drift.settings import DetectorSettings  # numba is slow to load

        given = {name: getattr(self, name) for name in DetectorSettings.__struct_fields__}
        given |= {"encoder": self.encoder or encoder, "seed": seed if self.seed is None else self.seed}
        return DetectorSettings(**given)


def check_drift_params(params: DriftParams, drift: str) -> None:
    if drift == "off" and params != DriftParams():
        raise ValueError('drift_params needs a detector, but drift is "off"')
    if params.encoder is not None and drift not in ("pca", params.encoder):
        raise ValueError("drift_params.encoder and drift are one setting: give only one of them")
    if not _FEWEST_FALSE_ALARMS <= params.false_alarms_per_million <= _MOST_FALSE_ALARMS:
        raise ValueError(
            f"drift_params.false_alarms_per_million must be from {_FEWEST_FALSE_ALARMS:f} to "
            f"{_MOST_FALSE_ALARMS:,}, not {params.false_alarms_per_million!r}"
        )
    try:
        check_names("a feature", *params.ignore)
    except ValueError as error:
        raise ValueError(f"drift_params.ignore: {error}") from None
    try:
        if params != DriftParams():
            params.detector("pca", 0)
    except ValueError as error:
        raise ValueError(f"drift_params.{error}") from None
