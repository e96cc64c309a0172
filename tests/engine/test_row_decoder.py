"""The shortcut through a frame's feature events changes no result."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.feed import FEATURES, Feed
from thalweg.workers.engine.programs.predict.row_decoder import decode_rows

NUMBERS = [
    "-0",
    "-0.0",
    "1e308",
    "1E-320",
    "0.1",
    str(2**53 + 1),
    str(2**64 - 1),
    str(-(2**63) - 1),
    "9" * 400,
]
CELLS = st.sampled_from(
    [*NUMBERS, "null", "true", '"red"', '"blue"', '"\\u00e9"', '"1"', "1", "[]"]
) | st.floats(allow_nan=False, allow_infinity=False).map(repr)
NAMES = st.sampled_from(["a", "b", "\\u0062", "colour", "colour", "new", 'q\\"'])
KEYS = st.lists(st.sampled_from(['"s"', '"t"', '"new"', "1", '"1"', "1.0", "true", "null", "[]"]), min_size=8)
ROWS = st.lists(st.lists(st.tuples(NAMES, CELLS), max_size=3), min_size=1, max_size=8)


@given(ROWS, st.sampled_from([{"a": 1, "b": 2}, {"a": 1, "b": 2, "colour": "red"}]), st.none() | KEYS)
def test_the_state_and_the_outputs_are_those_of_the_plain_decoder(rows, first, keys):
    def run(shortcut):
        feed = Feed(drift="off", key_field=keys and "site")
        feed.features("first", first, site="s")
        feed.features("other codes", first | ({"colour": "blue"} if "colour" in first else {}), site=1)
        feed.features("other columns", dict(reversed(first.items())), site="t")
        if not shortcut:
            feed.engine.program.shortcut = lambda role: None
        cells = [",".join(f'"{name}":{cell}' for name, cell in row) for row in rows]
        feed.apply(
            [
                feed.record(
                    FEATURES, f'{{"id":{n},"site":{keys[n] if keys else 0},"features":{{{row}}}}}'.encode()
                )
                for n, row in enumerate(cells)
            ]
        )
        return feed.predictions, feed.dead_letters, feed.engine.save(everything=True)

    assert run(shortcut=True) == run(shortcut=False)


@pytest.mark.parametrize("key_field", [None, "site"])
def test_known_rows_come_encoded_and_the_others_as_they_are(key_field):
    feed = Feed(key_field=key_field)
    feed.features("first", {"a": 1, "colour": "red"}, site=5)
    (model,) = feed.engine.models.values()
    known, unknown = [{"colour": "red", "a": 3}, {"a": None}], [{"colour": "blue"}, {"b": 1}] * 20
    values = [json.dumps({"id": 1, "site": 5, "features": row}).encode() for row in known + unknown]
    assert [event.features for event in decode_rows(values, key_field, feed.engine.models)] == [
        *map(model.features.encode, known),
        *unknown,
    ]
