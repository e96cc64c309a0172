"""Writes a state with windows, a standard set and waiting rows into a new folder.

Run it when a format number rises: python -m tests.formats.make_derived_samples tests/formats/vN-derived.
"""

import sys
from pathlib import Path

from tests.derived.stream import DerivingFeed, window
from thalweg.workers.engine.core.parts import pack_parts


def main(folder):
    folder.mkdir()
    derived = {"shops": window("distinct", of="shop"), "total": window("sum", of="amount")}
    feed = DerivingFeed(derived | {"labels": window("label_count")}, entities=["card"])
    for second in range(120):
        feed.row(second, None if second < 10 else second % 5 == 0, card="a", shop=second % 7, amount=second)
    (folder / "windows.state").write_bytes(pack_parts(feed.engine.save(everything=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
