"""Whatever JSON spells an event comes back, and anything else is an `EventError`."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thalweg.schemas.events import FeatureEvent
from thalweg.schemas.wire.codec import MAX_DEPTH, EventDecoder, EventError

decoder = EventDecoder(FeatureEvent)
texts = st.text(max_size=5) | st.sampled_from(["NaN", "-Infinity", '\\"NaN', "[{" * 70])
values = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | texts
events = st.fixed_dictionaries({"id": texts, "features": st.dictionaries(texts, values, max_size=4)})


@given(event=events, ascii_only=st.booleans(), indent=st.sampled_from([None, 2]), mark=st.booleans())
def test_what_python_writes_comes_back_with_null_for_nan_and_infinity(event, ascii_only, indent, mark):
    text = json.dumps(event, ensure_ascii=ascii_only, indent=indent)
    decoded = decoder.decode(text.encode("utf-8-sig" if mark else "utf-8"))
    assert {"id": decoded.id, "features": decoded.features} == json.loads(text, parse_constant=lambda _: None)


@given(event=events, where=st.integers(0, 200), removed=st.integers(0, 3), added=st.binary(max_size=3))
def test_a_damaged_event_is_refused_or_read_alike_singly_and_in_bulk(event, where, removed, added):
    value = msgspec.json.encode(event)
    where %= len(value)
    value = value[:where] + added + value[where + removed :]
    in_bulk = decoder.decode_all([value])
    try:
        assert in_bulk in (None, [decoder.decode(value)])
    except EventError:
        assert in_bulk is None


@given(depth=st.integers(MAX_DEPTH - 3, MAX_DEPTH + 3), padding=texts)
def test_only_nesting_counts_towards_the_depth_limit(depth, padding):
    nested = "[" * (depth - 2) + "]" * (depth - 2)
    value = f'{{"id": {json.dumps(padding)}, "features": {{"a": {nested}}}}}'.encode()
    if depth <= MAX_DEPTH:
        assert decoder.decode(value).id == padding
    else:
        assert decoder.decode_all([value]) is None
        with pytest.raises(EventError, match="nested more than"):
            decoder.decode(value)
