"""Decimals as Avro, Protobuf and Kafka Connect store them: a two's complement integer and a scale."""

from decimal import Decimal

from thalweg.schemas.wire.codec import EventError

MAX_SCALE = 1000
_MAX_BYTES = 500


def scaled(unscaled: bytes, scale: int) -> Decimal:
    if len(unscaled) > _MAX_BYTES or abs(scale) > MAX_SCALE:
        raise EventError("too_long", f"a decimal passes {_MAX_BYTES} bytes, or a scale of {MAX_SCALE:,}")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
