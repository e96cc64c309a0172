"""A journal replays to the outputs of the version that wrote it, although that read values otherwise."""

from pathlib import Path

import pytest

from tests.formats.values.make_samples import replay


@pytest.mark.parametrize("folder", ["v4-values", "v5-values"])
@pytest.mark.parametrize("name", ["plain", "changes"])
def test_the_outputs_are_the_same_bytes(folder, name):
    sample = Path(__file__).parents[1] / folder / name
    assert replay(sample.with_suffix(".journal").read_bytes()) == sample.with_suffix(".jsonl").read_bytes()
