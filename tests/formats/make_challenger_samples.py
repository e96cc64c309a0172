"""Writes a state in the middle of a change of model into a new folder under tests/formats.

Run it when a format number rises:
python -m tests.formats.make_challenger_samples tests/formats/vN-challengers.
"""

import sys
from pathlib import Path

from tests.engine.test_challengers import QUICK, STUMP, teach
from tests.support.feed import Feed
from thalweg.schemas import ChallengerConfig
from thalweg.workers.engine.core.parts import pack_parts


def main(folder):
    folder.mkdir()
    kept = {
        "drift": "off",
        "challengers": {"quick": ChallengerConfig(model="plastic-a", params=QUICK, publish=True)},
    }
    feed = Feed(params=STUMP, **kept)
    teach(feed, 300)
    feed.command("checkpoint", "kept")
    feed.configure(model="efdt", **kept)
    teach(feed, 1000)
    feed.features("waiting", {"a": 0.9, "b": 0.5})
    (folder / "challengers.state").write_bytes(pack_parts(feed.engine.save(everything=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
