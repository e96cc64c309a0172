"""The public streams that tests and benchmarks read in place."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("THALWEG_DATA", ROOT.parent / "shared" / "data"))
