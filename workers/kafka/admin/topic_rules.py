"""What an existing topic must be like. A setting that the account may not read counts as right."""

from collections.abc import Iterator

from thalweg.schemas.config.pipelines import PipelineConfig
from thalweg.schemas.config.settings import input_uses
from thalweg.schemas.section import milliseconds
from thalweg.workers.kafka.admin.findings import Finding
from thalweg.workers.kafka.admin.inspection import Found
from thalweg.workers.kafka.admin.topics import STATE_USES, Wanted, wait_for
from thalweg.workers.kafka.clients.publisher import MAX_MESSAGE_BYTES

_LARGEST_BATCH = 1_000_000  # librdkafka's limit, so Thalweg's
_KEYLESS_USES = ("journal", "control", "dead_letters")
_UNITS = ("d", "h", "m", "s", "ms")


def partitions(topic: Wanted, found: Found) -> Iterator[Finding]:
    if topic.use in STATE_USES and len(found.partitions) < topic.partitions:
        problem = (
            f"topic {topic.name} has {len(found.partitions)} partitions, but shards is {topic.partitions}"
        )
        yield topic.error("topics", problem, "Give it one partition for each shard")


def compaction(topic: Wanted, found: Found, pipeline: PipelineConfig) -> Iterator[Finding]:
    needed = topic.settings["cleanup.policy"]
    policy = found.settings.get("cleanup.policy", needed)
    problem, remedy = f"topic {topic.name} has cleanup.policy={policy}", _set("cleanup.policy", needed)
    if topic.use == "snapshots":
        if policy != needed:
            problem += ", under which Kafka would delete the models" if "delete" in policy else ""
            yield topic.error("compaction", problem, remedy)
    elif "compact" not in policy:
        return
    elif topic.use in _KEYLESS_USES or (topic.use == "drift" and pipeline.key_field is None):
        problem += ", so Kafka would refuse its records that have no key"
        yield topic.error("compaction", problem, remedy)
    else:
        problem += ", so a record can vanish unread when a later one has the same key"
        yield topic.warning("compaction", problem, remedy)


def segments(topic: Wanted, found: Found) -> Iterator[Finding]:
    if topic.use != "snapshots":
        return
    wanted = {name: int(topic.settings[name]) for name in ("segment.bytes", "segment.ms")}
    if all(int(found.settings.get(name, 0)) > 8 * value for name, value in wanted.items()):
        problem = f"topic {topic.name} has large segments, so old snapshots pile up and recovery is slow"
        yield topic.warning("compaction", problem, _set("segment.bytes", wanted["segment.bytes"]))


def retention(topic: Wanted, found: Found, pipeline: PipelineConfig) -> Iterator[Finding]:
    if "delete" not in found.settings.get("cleanup.policy", ""):
        return
    is_journal = topic.use == "journal"
    if is_journal and (size := int(found.settings.get("retention.bytes", -1))) >= 0:
        problem = f"topic {topic.name} has retention.bytes={size}, so a burst can delete what recovery needs"
        yield topic.error("retention", problem, _set("retention.bytes", -1))
    kept = int(found.settings.get("retention.ms", -1))
    asked = ("journal_retention", pipeline.journal_retention) if is_journal else None
    needs = [need for need in (wait_for(pipeline, topic.use), asked) if need is not None]
    unmet = [need for need in needs if 0 <= kept < milliseconds(need[1])]
    if unmet:
        name, value = max(unmet, key=lambda need: milliseconds(need[1]))
        problem = (
            f'topic {topic.name} keeps records for {_duration(kept)}, less than {name} = "{value}", '
            "so an outage or a backlog of that length loses them"
        )
        # Waiting rows are in the snapshots, so a journal that lasts as long as was asked for is no error.
        report = topic.error if unmet == needs else topic.warning
        yield report("retention", problem, f"{_set('retention.ms', milliseconds(value))}, or shorten {name}")


def message_size(topic: Wanted, found: Found, pipeline: PipelineConfig) -> Iterator[Finding]:
    limit = int(found.settings.get("max.message.bytes", MAX_MESSAGE_BYTES))
    problem = f"topic {topic.name} has max.message.bytes={limit}"
    if "WRITE" in topic.rights and limit < _LARGEST_BATCH:
        problem += f", and Thalweg writes batches of up to {_LARGEST_BATCH:,} bytes"
        yield topic.error("message_size", problem, _set("max.message.bytes", MAX_MESSAGE_BYTES))
    elif topic.use in input_uses(pipeline) and limit > MAX_MESSAGE_BYTES:
        problem += f", but a record past max_record_bytes = {pipeline.max_record_bytes} becomes a dead letter"
        yield topic.warning("message_size", problem, "Have its producers keep below that")


def replication(topic: Wanted, found: Found, brokers: int) -> Iterator[Finding]:
    if leaderless := sum(not copies.has_leader for copies in found.partitions):
        problem = f"topic {topic.name} has no leader for {leaderless} of its partitions"
        yield topic.error("replication", problem, "Start the brokers that hold them")
    if leaderless or "WRITE" not in topic.rights:
        return
    factor = min(copies.assigned for copies in found.partitions)
    needed = int(found.settings.get("min.insync.replicas", 0))
    problem = f"topic {topic.name} has replication factor {factor}"
    if min(copies.in_sync for copies in found.partitions) < needed <= factor:
        problem = (
            f"topic {topic.name} has fewer than min.insync.replicas={needed} in sync, and takes no writes"
        )
        yield topic.error("replication", problem, "Start the brokers that are down")
    elif factor == 1 < brokers:
        problem += f" on {brokers} brokers, so it is lost with one of them"
        yield topic.warning("replication", problem, "Add replicas with kafka-reassign-partitions.sh")
    elif needed >= max(factor, 2):
        problem += f" and min.insync.replicas={needed}, so writes stop when a copy is lacking"
        remedy = f"{_set('min.insync.replicas', max(1, factor - 1))}, or add replicas"
        yield topic.warning("replication", problem, remedy)
    elif needed == 1 and factor >= 3:
        problem += " but min.insync.replicas=1, so a write can be confirmed while only one broker has it"
        yield topic.warning("replication", problem, _set("min.insync.replicas", 2))
    if found.settings.get("unclean.leader.election.enable") == "true":
        problem = f"topic {topic.name} allows unclean leader election, which can undo confirmed writes"
        yield topic.warning("replication", problem, _set("unclean.leader.election.enable", "false"))


def _set(name: str, value: object) -> str:
    return f"On that topic, set {name}={value}"


def _duration(length: int) -> str:
    unit = next(unit for unit in _UNITS if length % milliseconds(f"1{unit}") == 0)
    return f"{length // milliseconds(f'1{unit}')}{unit}"
