"""Writes a state with held features, and a checkpoint from before a `forget`, into a new folder.

Run it when a format number rises: python -m tests.formats.accidents.make_samples tests/formats/vN-accidents.
"""

import sys
from pathlib import Path

from tests.engine.accidents.test_forgetting import forget, polluted
from tests.engine.accidents.test_holding_back import THIRTY
from thalweg.workers.engine.core.parts import pack_parts


def main(folder):
    folder.mkdir()
    feed = polluted(min_feature_rows=2, drift="off")
    feed.command("checkpoint", "dirty")
    forget(feed, unused_features=True, rare_labels=True)
    feed.features("once", THIRTY, label="low")
    (folder / "accidents.state").write_bytes(pack_parts(feed.engine.save(everything=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
