import math
import struct

import pandas as pd
import pytest

from thalweg.models import InputError
from thalweg.models.core.vocabulary import FeatureSpace


def test_text_that_could_not_be_saved_is_refused():
    space = FeatureSpace()
    for row in ({"a": "\ud800"}, {"\ud800": 1}):
        with pytest.raises(InputError, match="not valid Unicode"):
            space.encode(row)
    assert space.names == []


def test_the_null_of_pandas_is_missing():
    space = FeatureSpace()
    space.encode({"a": 1, "b": "x"})
    assert all(map(math.isnan, struct.unpack("2d", space.encode({"a": pd.NA, "b": pd.NA}))))


def test_a_category_past_the_limit_is_missing_in_predicting_as_in_learning():
    space = FeatureSpace(max_categories=1)
    space.encode({"a": "x"})
    assert space.peek({"a": "y"}) == space.encode({"a": "y"}) != space.encode({"a": "z"})
    assert math.isnan(*struct.unpack("d", space.peek({"a": "y"})))
