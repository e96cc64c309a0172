"""Prints the CPU seconds that CapyMOA's ABCD, with its defaults (PCA), takes for the rows of a .npy file.

Needs `capymoa` and Java, but not torch. Only the calling thread is timed, so the JVM's threads are free.
"""

import sys
import time

import numpy as np
from capymoa.drift.detectors import ABCD

rows, detector = np.load(sys.argv[1]), ABCD(model_id="pca")
start = time.thread_time()
for row in rows:
    detector.add_element(row)
print(time.thread_time() - start)
