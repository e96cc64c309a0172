"""Writes a state with artifacts and a registry's schema into a new folder under tests/formats.

Run it when a format number rises: python -m tests.formats.make_rollout_samples tests/formats/vN-rollout.
"""

import json
import sys
from pathlib import Path

from tests.engine.test_foreign_events import record_type
from tests.engine.test_rollout import teach, upload
from tests.support.artifacts import ring_artifact
from tests.support.feed import SOURCES, Feed
from thalweg.schemas.wire.registered import RegisteredSchema
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.parts import pack_parts

SCHEMA = record_type(id="string", features=record_type("Point", x="double", y="double", side="string"))


def main(folder):
    folder.mkdir()
    feed = Feed(drift="off")
    schema = RegisteredSchema(7, "AVRO", [json.dumps(SCHEMA)])
    feed.process(Framer(feed.engine.settings, SOURCES).schema_frame(schema))
    upload(feed, ring_artifact("embedding"))
    teach(feed, 300)
    feed.command("promote")
    upload(feed, ring_artifact("student"))
    teach(feed, 120)
    feed.features("waiting", {"x": 1.0, "y": 0.5, "side": "right"})
    unfinished = ring_artifact("student", classes=("in", "out"))
    upload(feed, unfinished, lambda events: events[:2])
    (folder / "unfinished.artifact").write_bytes(unfinished.to_bytes())
    (folder / "rollout.state").write_bytes(pack_parts(feed.engine.save(everything=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
