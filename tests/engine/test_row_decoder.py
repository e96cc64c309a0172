"""The shortcut through a frame's feature events changes no result."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tests.support.feed import FEATURES, Feed
from thalweg.models.core.vocabulary import FeatureSpace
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
ROWS = st.lists(st.lists(st.tuples(NAMES, CELLS), max_size=3), min_size=1, max_size=8)


@given(ROWS, st.sampled_from([{"a": 1, "b": 2}, {"a": 1, "b": 2, "colour": "red"}]))
def test_the_state_and_the_outputs_are_those_of_the_plain_decoder(rows, first):
    def run(shortcut):
        feed = Feed(drift="off")
        feed.features("first", first)
        if not shortcut:
            feed.engine.program.shortcut = lambda role: None
        cells = [",".join(f'"{name}":{cell}' for name, cell in row) for row in rows]
        feed.apply(
            [
                feed.record(FEATURES, f'{{"id":{n},"features":{{{row}}}}}'.encode())
                for n, row in enumerate(cells)
            ]
        )
        return feed.predictions, feed.dead_letters, feed.engine.save(everything=True)

    assert run(shortcut=True) == run(shortcut=False)


def test_known_rows_come_encoded_and_the_others_as_they_are():
    features = FeatureSpace()
    features.encode({"a": 1, "colour": "red"})
    known, unknown = [{"colour": "red", "a": 3}, {"a": None}], [{"colour": "blue"}, {"b": 1}] * 20
    values = [json.dumps({"id": 1, "features": row}).encode() for row in known + unknown]
    assert [event.features for event in decode_rows(values, features)] == [
        *map(features.encode, known),
        *unknown,
    ]
