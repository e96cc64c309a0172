"""Sends a command through a pipeline's control topic, and waits to learn what came of it."""

import time

import msgspec

from thalweg.schemas.budget import BudgetCommand
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import ControlEvent
from thalweg.workers.engine.core.rows import Command
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.stored import StoredPipeline


def send_command(
    config: Config, pipeline: str, event: ControlEvent | BudgetCommand, seconds: float, shard: int = 0
) -> Command:
    """Return what `shard` made of it. Its offset is committed once every shard has it in a snapshot."""
    stored = StoredPipeline(config, pipeline)
    topic = config.topics(pipeline).control
    publisher = Publisher(config.kafka, reports_offsets=True)
    offsets: list[int] = []
    on_delivery = publisher.reporting_offset(lambda _, offset: offsets.append(offset))
    publisher.send_now(topic, msgspec.json.encode(event), None, partition=0, on_delivery=on_delivery)
    publisher.flush_now()
    deadline = time.monotonic() + seconds
    with TopicReader(config.kafka) as reader:
        while reader.committed(topic, 0) <= offsets[0]:
            if time.monotonic() > deadline:
                raise WorkerError(
                    f"{event.command} was sent but not confirmed within {seconds:g} s. It stays queued, and "
                    "applies when a worker has worked off the backlog before it; see `thalweg model show`"
                )
            time.sleep(0.2)
    for command in reversed(stored.engine(shard).commands):
        if (command.partition, command.offset) == (0, offsets[0]):
            return command
    raise WorkerError(
        f"{event.command} was processed, but its outcome is no longer listed; see the dead letters"
    )
