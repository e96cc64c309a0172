"""Runs one of MOA's ensembles of ten trees with late labels. Arguments: NAME FILE.arff DELAY OUT.npy.

It saves the votes, and prints the CPU seconds spent inside MOA. Needs `capymoa` and Java.
"""

import sys
import time

import numpy as np
from capymoa import classifier
from capymoa.stream import ARFFStream

name, path, delay, out = sys.argv[1:]
stream = ARFFStream(path)
learner = getattr(classifier, name)(stream.get_schema(), ensemble_size=10).moa_learner
rows = []
while stream.moa_stream.hasMoreInstances():
    rows.append(stream.moa_stream.nextInstance())
votes, seconds = np.zeros((len(rows), stream.get_schema().get_num_classes())), 0.0
for number, row in enumerate(rows):
    start = time.thread_time()
    found = learner.getVotesForInstance(row)
    if number >= int(delay):
        learner.trainOnInstance(rows[number - int(delay)])
    seconds += time.thread_time() - start
    votes[number, : len(found)] = found
np.save(out, votes)
print(seconds)
