"""`thalweg`, but a worker ends by printing the share of its CPU time, once serving, that went to metrics."""

import os
import sys
import time
import timeit
from http.server import ThreadingHTTPServer

from thalweg.cli.main import main
from thalweg.workers.kafka.group.health import Health
from thalweg.workers.monitoring.shard_metrics import ShardMetrics

# The one piece of work for each label, the join's note of its delay, is too brief to time in place.
PER_LABEL = (
    min(timeit.repeat("delays.append(10**12 - now)", "delays = []; now = 7", number=100_000)) / 100_000
)
spent, serving_since = [], []


def timed(function):
    def run(*arguments):
        started = time.thread_time()
        function(*arguments)
        spent.append(time.thread_time() - started)

    return run


def note_frame(metrics, frame, outputs, clock, original=timed(ShardMetrics.note_frame)):  # noqa: B008
    original(metrics, frame, outputs, clock)
    spent.append(PER_LABEL * len(outputs.label_delays))


def note_start(health, offsets, original=Health.note_start):
    original(health, offsets)
    serving_since.append(time.process_time())


def report_and_exit(status, original=os._exit):
    total = time.process_time() - serving_since[0]
    print(
        f"metrics took {sum(spent):.3f} of {total:.1f} CPU s, {sum(spent) / total:.2%}",
        file=sys.stderr,
        flush=True,
    )
    original(status)


ShardMetrics.note_frame, ShardMetrics.note_snapshot = note_frame, timed(ShardMetrics.note_snapshot)
ThreadingHTTPServer.process_request_thread = timed(ThreadingHTTPServer.process_request_thread)
Health.note_start, os._exit = note_start, report_and_exit
main()
