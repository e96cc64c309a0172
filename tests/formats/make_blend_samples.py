"""Writes blends, alone and in a pipeline's state, into a new folder under tests/formats.

Run it when a format number rises: python -m tests.formats.make_blend_samples tests/formats/vN-blend.
"""

import gzip
import sys
from pathlib import Path

from tests.support.feed import Feed, threshold_rows
from thalweg.models import Blend, BlendRegressor
from thalweg.workers.engine.core.parts import pack_parts

TASKS = {
    "classification": (Blend, lambda row: row["a"] > 0.5),
    "regression": (BlendRegressor, lambda row: 10 * row["a"]),
}
WAITING = {"a": 0.9, "b": 0.5}


def main(folder):
    folder.mkdir()
    for task, (kind, label_of) in TASKS.items():
        model, feed = (
            kind(max_rows=100),
            Feed(model="blend", task=task, params={"max_rows": 100}, drift="off"),
        )
        for number, (row, _) in enumerate(threshold_rows(300)):
            model.learn_one(row, label_of(row))
            feed.features(number, row, label=label_of(row))
        model.predict_one(WAITING)
        feed.features("waiting", WAITING)
        for ending, data in (
            ("model", model.to_bytes()),
            ("state", pack_parts(feed.engine.save(everything=True))),
        ):
            (folder / f"{task}.{ending}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
