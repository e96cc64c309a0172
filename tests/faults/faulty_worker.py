"""Rigs a worker to send itself a signal at one step of a snapshot."""

import os
import signal
import sys

from thalweg.workers.kafka.learner.shard import Shard

# A snapshot makes these calls in this order; the steps are the moments before and within them.
CALLS = ["fence", "chunks", "manifest", "commit", "deletes"]
STEPS = ["outputs", *CALLS, "half of the chunks", "half of the deletes"]


def rig(signal_name, wanted, to_spare):
    take_snapshot, commit, write = Shard._take_snapshot, Shard._commit, Shard._write
    publish = Shard._publish
    calls = iter(())
    # Only a snapshot that covers new predictions or decisions counts, so that there is work to lose.
    with_answers, counts = set(), False

    def reach(step):
        nonlocal to_spare
        if step == wanted and counts:
            to_spare -= 1
            if to_spare == -1:
                print(f"fault before {step}", file=sys.stderr, flush=True)
                os.kill(os.getpid(), signal.Signals[signal_name])

    async def rigged_snapshot(self, engine):
        nonlocal calls, counts
        calls, counts = iter(CALLS), self in with_answers
        with_answers.discard(self)
        reach("outputs")
        await take_snapshot(self, engine)

    async def rigged_publish(self, outputs):
        if outputs.predictions or outputs.decisions:
            with_answers.add(self)
        await publish(self, outputs)

    async def rigged_commit(self, offset):
        reach(next(calls))
        return await commit(self, offset)

    async def rigged_write(self, entries):
        call, items = next(calls, "a repair"), list(entries.items())
        reach(call)
        await write(self, dict(items[: len(items) // 2]))
        reach(f"half of the {call}")
        await write(self, dict(items[len(items) // 2 :]))

    Shard._take_snapshot, Shard._commit, Shard._write = rigged_snapshot, rigged_commit, rigged_write
    Shard._publish = rigged_publish
