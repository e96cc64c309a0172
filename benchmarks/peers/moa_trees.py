"""Times MOA's PLASTIC inside the JVM on one ARFF file, and prints its accuracy and CPU seconds as JSON.

Needs `capymoa` and Java. Only the learning thread is timed, so the JVM's compiler and garbage collector,
which run beside it, cost MOA nothing.
"""

import json
import sys
import time

from capymoa.classifier import PLASTIC
from capymoa.evaluation import prequential_evaluation
from capymoa.stream import ARFFStream, MOAStream
from com.yahoo.labs.samoa.instances import Instances
from moa.streams import CachedInstancesStream

WARM_UP_ROWS = 20_000


def in_memory(path: str) -> MOAStream:
    stream = ARFFStream(path)
    source = stream.moa_stream
    instances = Instances(source.getHeader(), 0)
    while source.hasMoreInstances():
        instances.add(source.nextInstance().getData())
    stream.moa_stream = CachedInstancesStream(instances)
    return stream


def evaluate(stream: MOAStream, n_rows: int | None) -> dict[str, float]:
    learner = PLASTIC(stream.get_schema(), split_confidence=1e-3)  # its other defaults equal Thalweg's
    start = time.thread_time()
    results = prequential_evaluation(stream, learner, max_instances=n_rows, optimise=True)
    return {"seconds": time.thread_time() - start, "accuracy": results.accuracy()}


if __name__ == "__main__":
    stream = in_memory(sys.argv[1])
    first = evaluate(stream, WARM_UP_ROWS)
    # A short stream is cheap to repeat, and needs it for the JVM to finish compiling.
    runs = [evaluate(stream, None) for _ in range(5 if first["seconds"] < 1.5 else 1)]
    print(json.dumps(min(runs, key=lambda run: run["seconds"])))
