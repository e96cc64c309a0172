"""A one-node Apache Kafka on loopback. Run as a module, it is `make kafka`."""

import argparse
import base64
import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

POM = Path(__file__).resolve().parents[1] / "pom.xml"
QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
# Closer to production: slower to warm up, but without collections that stop the broker for 30 ms.
SHORT_PAUSES = ("-Xms1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")


def missing_tools():
    return [tool for tool in ("java", "mvn") if shutil.which(tool) is None]


def jar_folder():
    """Have Maven fetch the jars, once for each version of the pom."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "thalweg"
    folder = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in several processes.
        if not (folder / "complete").exists():
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
            subprocess.run(["mvn", "-q", "-B", "-f", POM, *goal], check=True)
            (folder / "complete").touch()
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class ApacheKafka:
    def __init__(self, folder, port=None, jvm_options=QUICK_START):
        self._jvm_options = jvm_options
        self.folder = Path(folder)
        self.address = f"127.0.0.1:{port or free_port()}"
        self.cluster_id = new_cluster_id()
        self._process = None

    def settings(self):
        controller = f"127.0.0.1:{free_port()}"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.folder / "data",
            "auto.create.topics.enable": "false",
            "group.min.session.timeout.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
        }

    def __enter__(self):
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.settings().items()))
        java = [
            "java",
            "-Xmx1g",
            *self._jvm_options,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            f"{jar_folder()}/*{os.pathsep}{self.folder}",  # A test may put classes of its own there.
        ]
        self._server = [*java, "kafka.Kafka", properties]
        storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={self.cluster_id}", "-c", properties]
        if self._launch([*java, *storage]).wait():
            raise self._failure()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._process = self._launch(self._server)
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _launch(self, command):
        with (self.folder / "kafka.log").open("a") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait(self):
        self._process.wait()
        raise self._failure()

    def _wait_until_ready(self):
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                if admin.list_topics(timeout=1).brokers:
                    return
            except KafkaException:
                continue
        raise self._failure()

    def _failure(self):
        return RuntimeError(
            f"Apache Kafka is not running:\n{(self.folder / 'kafka.log').read_text()[-3000:]}"
        )


def main():
    parser = argparse.ArgumentParser(description="Run a throwaway Apache Kafka on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if missing_tools():
        sys.exit(f"Apache Kafka needs Java 17 and Maven. Not found: {', '.join(missing_tools())}.")
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            sys.exit(f"Port {port} is in use. Choose another: make kafka PORT={port + 1}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="thalweg-kafka-") as folder,
            ApacheKafka(folder, port) as kafka,
        ):
            print(
                f"Apache Kafka listens on {kafka.address}. Ctrl-C stops it and deletes its data.", flush=True
            )
            kafka.wait()
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
