"""Writes a sample of UFODT's formats into a new folder under tests/formats.

Run it when a format number rises: python -m tests.formats.make_acquisition_samples tests/formats/vN-ufodt.
"""

import sys
from pathlib import Path

from tests.support.acquisition_feed import AcquisitionFeed
from thalweg.models.acquisition.ufodt import Ufodt
from thalweg.workers.engine.core.parts import pack_parts


def main(folder):
    folder.mkdir()
    blood = {"cost": "7.27", "group": "blood", "cost_if_group_paid": "5.17"}
    model = Ufodt(
        {"fever": 1, "sugar": blood, "type": blood},
        error_costs={True: {False: 900, "refer": 300}, False: {True: 900, "refer": 300}},
        thresholds={"fever": [38]},
        priors={"fever": {True: [1, 5]}},
    )
    for label in (True, False, False):
        model.learn_one({"fever": 37 + 2 * label, "sugar": 5 + label, "type": "AB"[label]}, label)
    (folder / "ufodt.model").write_bytes(model.to_bytes())

    feed = AcquisitionFeed(drift="off")
    feed.teach(12)
    feed.command("checkpoint", "twelve")
    feed.decide("unlabelled", {"a": 0.9})
    feed.configure(drift="off", acquisition={"ask_together": True})
    feed.start("open", {"c": "x"}, max_cost="3.5")
    (folder / "cases.state").write_bytes(pack_parts(feed.engine.save(everything=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
