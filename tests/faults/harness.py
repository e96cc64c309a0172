"""Injects seeded faults into real workers and a real broker while rows stream in, then checks the guarantee.

The seed fixes the data, the faults and their delays. How they meet the workers still varies from run to run.
"""

import json
import random
import signal
import time
from functools import partial

from tests.faults.faulty_worker import STEPS, rig
from tests.support.deployment import Deployment
from tests.support.processes import thalweg, wait_until
from thalweg.workers.kafka.clients.publisher import LOSSLESS

SESSION_SECONDS = 3
SHARDS = 4


class Harness:
    """`stream_type` is a kind of `Stream`: what is sent, and what must have come of it."""

    def __init__(self, kafka, folder, stream_type, seed, rate, backlog_rows, **settings):
        self.deployment = Deployment(kafka.address, folder)
        self.deployment.configure(
            session=f"{SESSION_SECONDS}s",
            key_field="site",
            shards=SHARDS,
            partitions=3,
            **{"snapshot_interval": "500ms"} | stream_type.SETTINGS | settings,
        )
        self.injected = []
        self.deepest_backlog = 0
        self._kafka = kafka
        self._folder = folder
        self._producer = self.deployment.producer(**LOSSLESS)  # A retry must not send a record twice.
        self._random = random.Random(seed)
        self._backlog_rows = backlog_rows
        self._stream = stream_type(self.deployment, seed, rate)
        self._stream.start()
        self._serving = []
        self.faults = {
            "kill": self._kill,
            "terminate": self._terminate,
            "freeze": self._freeze,
            "join": self._join,
            "restart the broker": self._restart_broker,
            "kill in a backlog": self._kill_in_backlog,
            **{f"kill before {step}": partial(self._strike_at, "SIGKILL", step) for step in STEPS},
            **{f"freeze before {step}": partial(self._strike_at, "SIGSTOP", step) for step in STEPS},
        }

    def inject(self, name):
        if not self._serving:
            self._start_worker()
        self._pause(0.5, 2.5)
        self.deployment.send("control", self._stream.command(len(self.injected)), producer=self._producer)
        self.faults[name]()
        self.injected.append(name)
        self.deployment.send(self._stream.INPUTS[1], b"{bad", producer=self._producer)
        for worker in self._serving:
            assert worker.process.poll() is None, f"a worker ended by itself after '{name}':\n{worker.log}"

    def check(self):
        """Return the figures of the run, having asserted the guarantee."""
        deployment, stream = self.deployment, self._stream
        if not self._serving:
            self._start_worker()
        rows = stream.finish()
        deployment.wait_until_done(stream.INPUTS, seconds=900)
        wait_until(lambda: _is_settled(stream.show()), "the last waits to end", 900, pause=1)
        for worker in self._serving:
            worker.stop()

        # First as a user would see it, with no help from the engine.
        outputs, copies, answered, malformed = {}, 0, [], 0
        for use in stream.OUTPUTS:
            for record in deployment.each_record(use):
                event = json.loads(record.value())
                copies += 1
                if event["event_id"] not in outputs:
                    malformed += event.get("reason") == "invalid_json"
                    if use == stream.OUTPUTS[0]:
                        answered.append(int(event["id"]))
                digest = hash(record.value())
                assert outputs.setdefault(event["event_id"], digest) == digest, event
        unanswered = sorted(set(range(rows)).difference(answered))
        assert not unanswered, f"{len(unanswered)} of {rows} rows have no answer, first {unanswered[:10]}"
        assert len(answered) == rows, f"{rows} rows have {len(answered)} distinct answers"
        assert malformed == len(self.injected)

        recording = self._folder / "recording"
        self._record(recording)
        replay = thalweg("replay", recording, "--verify", "--json", timeout=1800)
        assert replay.returncode == 0, replay.stdout[-2000:] + replay.stderr
        replayed = json.loads(replay.stdout)
        assert replayed["verification"]["matched"] == len(outputs)
        return {
            "faults": len(self.injected),
            "events": sum(map(deployment.count, stream.INPUTS)),
            "outputs": len(outputs),
            "identical repeats": copies - len(outputs),
            "deepest backlog in rows": self.deepest_backlog,
            **stream.check(replayed, malformed, recording),
        }

    def close(self):
        self._stream.abandon()
        self.deployment.close()

    def _record(self, path):
        self.deployment.run("record", "--out", path)

    def _kill(self):
        self._take_worker().kill()

    def _terminate(self):
        self._take_worker().stop()

    def _freeze(self):
        worker = self._take_worker()
        worker.process.send_signal(signal.SIGSTOP)
        self._thaw_when_replaced(worker)

    def _join(self):
        """The second joins while the first is recovering."""
        for worker in self._serving[1:]:
            worker.stop()
        del self._serving[1:]
        first = self._launch()
        self._pause(0, 1)
        self._start_worker()
        self._serving.append(first.wait_for_log("ready"))

    def _restart_broker(self, shortest=0, longest=2):
        self._kafka.kill()
        self._pause(shortest, longest)
        self._kafka.start()
        self._stream.note_reconnection()

    def _kill_in_backlog(self):
        while self._serving:
            self._kill()
        self._stream.surge(self._backlog_rows)
        count, questions, answers = self.deployment.count, self._stream.INPUTS[0], self._stream.OUTPUTS[0]
        answered = count(answers)
        self.deepest_backlog = max(self.deepest_backlog, count(questions) - answered)
        self._start_worker()
        wait_until(lambda: count(answers) > answered, "the backlog to move")
        self._pause(0, 1)
        self._kill()

    def _strike_at(self, signal_name, step):
        while len(self._serving) > 1:
            self._terminate()
        rigged = partial(rig, signal_name, step, to_spare=self._random.randrange(4))
        worker = self._launch(rigged).wait_for_log(f"fault before {step}")
        if signal_name == "SIGSTOP":
            self._thaw_when_replaced(worker)

    def _thaw_when_replaced(self, frozen):
        """Let the others take over, move on and take snapshots. Then the stale worker carries on."""
        if not self._serving:
            self._start_worker()
        time.sleep(SESSION_SECONDS + 1)
        before = self.deployment.committed("journal")

        def moved_on():
            now = self.deployment.committed("journal")
            return all(now.get(shard, 0) > before.get(shard, 0) for shard in range(SHARDS))

        wait_until(moved_on, "the others to take over")
        starts = frozen.log.count("ready")
        frozen.process.send_signal(signal.SIGCONT)
        self._serving.append(frozen.wait_for_log("ready", times=starts + 1))

    def _start_worker(self):
        self._serving.append(self._launch().wait_for_log("ready"))

    def _launch(self, prepare=None, **variables):
        return self.deployment.start_worker(wait=False, prepare=prepare, **variables)

    def _take_worker(self):
        return self._serving.pop(self._random.randrange(len(self._serving)))

    def _pause(self, shortest, longest):
        time.sleep(self._random.uniform(shortest, longest))


def _is_settled(shown):
    return not (shown["pending"] or shown.get("open_cases"))
