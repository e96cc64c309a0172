"""What the tests of lost topics and offsets share: numbered rows, and a worker that can be questioned."""

import re
import signal
from contextlib import contextmanager

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.apache_kafka import free_port
from tests.support.feed import threshold_rows
from tests.support.processes import probe, thalweg_json, wait_until

QUICK = {"model": "hoeffding", "drift": "off", "snapshot_interval": "300ms"}
SHARDED = QUICK | {"key_field": "site", "shards": 2}


def row_events(start, stop):
    """Each carries its label."""
    rows = threshold_rows(stop)
    return [
        {"id": n, "site": f"s{n % 12}", "features": rows[n][0], "label": rows[n][1]}
        for n in range(start, stop)
    ]


def send_rows(deployment, start, stop, **options):
    deployment.send("features", *row_events(start, stop), **options)


def work_off(deployment, start, stop):
    send_rows(deployment, start, stop)
    wait_for_ids(deployment, range(start, stop))
    deployment.wait_until_done(["features"], seconds=60)


def predicted_ids(deployment, use="predictions"):
    """A repeat that has the same bytes counts once."""
    by_bytes = {record.value(): None for record in deployment.records(use)}
    return sorted(int(re.search(rb'"id":"(\d+)"', value)[1]) for value in by_bytes)


def wait_for_ids(deployment, ids, use="predictions"):
    def have_come():
        assert any(worker.process.poll() is None for worker in deployment.workers), "no worker runs"
        return deployment.count(use) and set(ids) <= set(predicted_ids(deployment, use))

    wait_until(have_come, f"the predictions for {ids}", 60)


def assert_learned_once(deployment, count, shards=1):
    """By the stored state. A row that came twice would be counted, even if its id gave it away."""
    counts = [deployment.saved_engine(shard).counts() for shard in range(shards)]
    totals = [sum(each[name] for each in counts) for name in ("rows", "labels_learned", "rows_repeated")]
    assert totals == [count, count, 0]


def assert_replay_agrees(deployment):
    recording = deployment.config_file.with_name("recording")
    deployment.run("record", "--out", recording)
    verification = thalweg_json("replay", recording, "--verify")["verification"]
    assert verification["passed"]
    assert verification["matched"] > 0


def start_watched(deployment, **options):
    port = free_port()
    worker = deployment.start_worker(flags=["--metrics-port", port], **options)
    worker.port = port
    return worker


def metric(worker, name, containing=""):
    lines = probe(worker.port, "/metrics")[1].splitlines()
    found = [line for line in lines if re.match(rf"thalweg_{name}\b", line) and containing in line]
    assert found, f"no metric {name}"
    return sum(float(line.rpartition(" ")[2]) for line in found)


def wait_for_answer(worker, path, status, text=""):
    def is_given():
        assert worker.process.poll() is None, "the worker has stopped"
        answer = probe(worker.port, path)
        return answer[0] == status and text in answer[1]

    wait_until(is_given, f"{status} {text!r} from {path}", 60)


def last_words(worker, status):
    assert worker.process.wait(60) == status, worker.log
    assert "Traceback" not in worker.log
    return worker.log.splitlines()[-1]


@contextmanager
def frozen(*workers):
    for worker in workers:
        worker.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for worker in workers:
            worker.process.send_signal(signal.SIGCONT)


def recreate(deployment, use, partitions=1, **settings):
    deployment.delete(use)
    deployment.create(
        use, partitions, **({"cleanup.policy": "compact"} if use == "snapshots" else {}) | settings
    )


def set_cleanup_policy(deployment, use, policy):
    entry = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", deployment.topic(use), incremental_configs=[entry])
    deployment.admin.incremental_alter_configs([topic])[topic].result()


def move_offset(deployment, use, offset):
    """As `kafka-consumer-groups.sh --reset-offsets` does."""
    wanted = ConsumerGroupTopicPartitions(deployment.name, [TopicPartition(deployment.topic(use), 0, offset)])
    (moved,) = (
        deployment.admin.alter_consumer_group_offsets([wanted])[deployment.name].result().topic_partitions
    )
    assert moved.error is None


def delete_group(deployment):
    deployment.admin.delete_consumer_groups([deployment.name])[deployment.name].result()
