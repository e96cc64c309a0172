"""Runs River's ADWIN on each column of each matrix in a file, and prints the alarms as rows and columns."""

import json
import sys

import numpy as np
from river.drift import ADWIN


def alarms(rows):
    found = []
    for column, cells in enumerate(rows.T.tolist()):
        detector = ADWIN()
        for row, cell in enumerate(cells):
            if cell == cell:
                detector.update(cell)
                if detector.drift_detected:
                    found.append((row, column))
    return sorted(found)


with np.load(sys.argv[1]) as streams:
    json.dump([alarms(streams[name]) for name in streams.files], sys.stdout)
