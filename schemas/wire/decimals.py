"""Decimals as Avro, Protobuf and Kafka Connect store them: a two's complement integer and a scale."""

from decimal import Decimal

from thalweg.schemas.wire.codec import EventError

_MAX_BYTES, _MAX_SCALE = 500, 1000


def scaled(unscaled: bytes, scale: int) -> Decimal:
    if len(unscaled) > _MAX_BYTES or abs(scale) > _MAX_SCALE:
        raise EventError("too_long", f"a decimal passes {_MAX_BYTES} bytes, or a scale of {_MAX_SCALE:,}")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
