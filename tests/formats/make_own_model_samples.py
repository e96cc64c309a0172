"""Writes a state with an expert, and a journal frame that brings another, into a new folder.

Run it when a format number rises: python -m tests.formats.make_own_model_samples tests/formats/vN-own-model.
"""

import sys
from pathlib import Path

from tests.external.models import as_file, booster, start_sequencer, teach
from tests.support.feed import Feed
from thalweg.models.external.own_model import OwnModel
from thalweg.workers.engine.core.journal import encode_frame
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.own_model import expert_frames


def main(folder):
    folder.mkdir()
    feed = Feed(model="expert", drift="off")
    start_sequencer(feed, OwnModel.from_file(as_file(booster(1)), classes=["no", "yes"]))
    teach(feed, 5, labels=("no", "yes"))
    (folder / "expert.state").write_bytes(pack_parts(feed.engine.save(everything=True)))
    other = OwnModel.from_file(as_file(booster(2)), classes=["no", "yes"])
    (folder / "expert.frame").write_bytes(encode_frame(*expert_frames(other, feed.engine.settings)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
