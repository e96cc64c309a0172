"""A worker process, from the checks before it joins the group to its orderly stop."""

import asyncio
import gc
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from prometheus_client import CollectorRegistry, ProcessCollector

from thalweg.schemas.config.pipelines import Config, by_group
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.app import build_app
from thalweg.workers.kafka.driver import record_batches
from thalweg.workers.kafka.driver.app import App
from thalweg.workers.kafka.group.health import WorkerHealth
from thalweg.workers.kafka.group.stages import abort
from thalweg.workers.monitoring.board import BOARD
from thalweg.workers.monitoring.logs import configure_logging, log
from thalweg.workers.monitoring.server import serve_monitoring

_STALL_SECONDS = 300
_SAVE_SECONDS = 60
_LEAVE_SECONDS = 10


def run_worker(config: Config, data_dir: Path | None, address: tuple[str, int] | None) -> NoReturn:
    """Serve until SIGTERM or SIGINT, then end the process. `address` is for metrics and health checks."""
    configure_logging()
    health = WorkerHealth(len(by_group(config)), milliseconds(config.kafka.stall_timeout) / 1000)
    if address is not None:
        _serve_monitoring(health, address)
    cluster = Cluster(config)
    for pipeline in config.pipelines:
        cluster.prepare_pipeline(pipeline)
    # Compiling holds the GIL for long enough to be evicted from a group, so it comes before joining.
    log.info("loading kernels; the first start compiles them")
    prepare_kernels(*config.pipelines.values())
    record_batches.compile_kernels()
    # Batches allocate many short-lived objects and few cycles.
    gc.freeze()
    gc.set_threshold(100_000)
    health.watch = TopicWatch(config, cluster)
    health.watch.start()
    asyncio.run(_serve(config, health.watch, health, data_dir))


def _serve_monitoring(health: WorkerHealth, address: tuple[str, int]) -> None:
    registry = CollectorRegistry(auto_describe=False)
    ProcessCollector(registry=registry)
    registry.register(BOARD)
    BOARD.post((), health.samples)
    serve_monitoring(registry, {"/healthz": health.problems, "/readyz": health.obstacles}, *address)


async def _serve(config: Config, watch: TopicWatch, health: WorkerHealth, data_dir: Path | None) -> NoReturn:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    try:
        groups = zip(by_group(config), health.groups, strict=True)
        apps = [build_app(part, watch, group, data_dir) for part, group in groups]
        watchdogs: asyncio.Future[Any] = asyncio.gather(_report(health), *map(_run, apps))
        await asyncio.wait(
            [watchdogs, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED
        )
        if watchdogs.done():
            watchdogs.result()
        watchdogs.cancel()
        log.info("stopping")
        await asyncio.gather(*map(_stop, apps))
    except Exception as error:
        abort(error)
    log.info("stopped")
    # All is durable, and a thread of Faust's that failed to stop must not keep the process alive.
    os._exit(0)


async def _report(health: WorkerHealth) -> NoReturn:
    reported: list[str] = []
    while True:
        await asyncio.sleep(1)
        if (problems := health.problems()) != reported:
            log.warning("%s", "; ".join(problems) or "healthy again")
            reported = problems


async def _run(app: App) -> NoReturn:
    """Raise if Faust has failed, or if the worker is alive but does nothing."""
    starting = asyncio.create_task(app.start())
    health = app.stages.health
    health.note_progress()
    seen, stalled = -1, 0
    while stalled < _STALL_SECONDS:
        # Seconds are counted, not measured, so that a suspended machine does not look like a stall.
        await asyncio.sleep(1)
        if starting.done():
            starting.result()
        if app.crash_reason is not None:
            raise WorkerError(f"Faust stopped: {app.crash_reason!r}") from app.crash_reason
        with suppress(TimeoutError):
            await asyncio.wait_for(app.consumer.check_group(), 1)
        stalled = stalled + 1 if health.progress == seen else 0
        seen = health.progress
    raise WorkerError(f"no progress for {_STALL_SECONDS} s. Check the brokers, then start the worker again")


async def _stop(app: App) -> None:
    try:
        await asyncio.wait_for(app.consumer.close_stages(), _SAVE_SECONDS)
    except TimeoutError:
        raise WorkerError(
            "Kafka did not take the last snapshot; the next start will redo that work"
        ) from None
    await asyncio.wait([asyncio.create_task(app.stop())], timeout=_LEAVE_SECONDS)
