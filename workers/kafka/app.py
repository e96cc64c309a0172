"""Builds the Faust app: for each pipeline a snapshot table, a learner agent and a sequencer agent."""

from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import milliseconds
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.clients.publisher import MAX_MESSAGE_BYTES
from thalweg.workers.kafka.driver.app import App, Keeping, faust_credentials
from thalweg.workers.kafka.group.assignment import Job
from thalweg.workers.kafka.group.claims import claim_of
from thalweg.workers.kafka.group.health import Health
from thalweg.workers.kafka.group.stages import Stages
from thalweg.workers.kafka.learner.agent import Learner, Shared
from thalweg.workers.kafka.sequencer.agent import Sequencer
from thalweg.workers.kafka.sequencer.journal_producer import JOURNALS_PER_PRODUCER, JournalProducer


def build_app(config: Config, watch: TopicWatch, health: Health, data_dir: Path | None) -> App:
    """`config` has the pipelines of one group."""
    app = App(config.kafka.group, Stages(health, watch), **_settings(config, data_dir))
    shared, journals = Shared(config, app), [config.topics(name).journal for name in config.pipelines]
    for index, (name, pipeline) in enumerate(config.pipelines.items()):
        topics = config.topics(name)
        if index % JOURNALS_PER_PRODUCER == 0:
            producer = JournalProducer(config.kafka, journals[index : index + JOURNALS_PER_PRODUCER])
        table = app.Table(
            name,
            partitions=pipeline.shards,
            changelog_topic=app.topic(topics.snapshots, schema=Keeping(shared.shelf.keep), acks=False),
            key_type=bytes,
            value_type=bytes,
            recovery_buffer_size=8,
        )
        # The learner goes first: it checks the stored state, and its snapshot lets the sequencer commit.
        learner = Learner(name, config, watch, table.data, shared)
        app.add_agent(learner)
        app.on_changelog_loss[topics.snapshots] = learner.note_changelog_loss
        sequencer = Sequencer(name, config, watch, producer, partial(attrgetter("is_behind"), learner))
        app.add_agent(sequencer)
        app.claims.append(claim_of(config, name, sequencer.topics))
        app.jobs.append(Job(tuple(sequencer.topics), None))
        app.jobs += [Job((topics.journal, topics.snapshots), shard) for shard in range(pipeline.shards)]
    return app


def _settings(config: Config, data_dir: Path | None) -> dict[str, Any]:
    session = milliseconds(config.kafka.session_timeout) / 1000
    folder = {} if data_dir is None else {"datadir": data_dir}
    return folder | {
        "broker": [f"kafka://{address}" for address in config.kafka.addresses],
        "broker_client_id": "thalweg",
        "broker_credentials": faust_credentials(config.kafka),
        "broker_session_timeout": session,
        "broker_heartbeat_interval": min(1.0, session / 4),
        "broker_rebalance_timeout": max(60.0, session),
        "broker_request_timeout": max(90.0, session + 30),
        "consumer_max_fetch_size": MAX_MESSAGE_BYTES,
        "consumer_metadata_max_age_ms": 10_000,  # how soon a new input partition is noticed
        # Faust reads settings such as BROKER_URL from the environment unless they carry this prefix.
        "env_prefix": "THALWEG_FAUST_",
        "store": "memory://",
        "stream_buffer_maxsize": 2,  # whole fetches
        "stream_recovery_delay": 0,
        "table_standby_replicas": 0,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
    }
