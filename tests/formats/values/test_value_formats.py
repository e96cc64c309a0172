"""A journal replays to the outputs of the version that wrote it, although that read values otherwise."""

from pathlib import Path

import pytest

from tests.formats.values.make_samples import replay


@pytest.mark.parametrize("name", ["plain", "changes"])
def test_the_outputs_are_the_same_bytes(name):
    sample = Path(__file__).parents[1] / "v4-values" / name
    assert replay(sample.with_suffix(".journal").read_bytes()) == sample.with_suffix(".jsonl").read_bytes()
