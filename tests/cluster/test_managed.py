"""An Apache Kafka set up like a managed service: tokens over TLS, sessions that end, and rules for topics."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import ConfigResource

from tests.support.apache_kafka import QUICK_START, ApacheKafka, free_port, jar_folder, missing_tools
from tests.support.deployment import Deployment
from tests.support.feed import threshold_rows
from tests.support.forked import Command
from tests.support.processes import thalweg_json, wait_until
from tests.support.secured_kafka import make_certificates
from tests.support.token_endpoint import AUDIENCE, CLIENT_ID, CLIENT_SECRET, ISSUER, TokenEndpoint

pytestmark = pytest.mark.broker

LIFE = 5  # Kafka refuses to renew a session within a second.


class ManagedKafka(ApacheKafka):
    def __init__(self, folder, provider):
        self.keys = folder / "keys.json"
        self.keys.write_text(provider.key_set())
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.keys.as_uri()}"
        super().__init__(folder, jvm_options=(*QUICK_START, allowed))
        self.provider, self.listener = provider, f"127.0.0.1:{free_port()}"
        policy = Path(__file__).with_name("ServicePolicy.java")
        subprocess.run(["javac", "-cp", f"{jar_folder()}/*", "-d", folder, policy], check=True)

    def settings(self):
        settings, store = super().settings(), self.folder / "broker-store.pem"
        store.write_text("".join((self.folder / name).read_text() for name in ("broker.key", "broker.pem")))
        for name in ("listeners", "advertised.listeners"):
            settings[name] += f",SASL_SSL://{self.listener}"
        oauth, prefix = "org.apache.kafka.common.security.oauthbearer", "listener.name.sasl_ssl.oauthbearer"
        return settings | {
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{prefix}.sasl.jaas.config": f"{oauth}.OAuthBearerLoginModule required;",
            f"{prefix}.sasl.server.callback.handler.class": f"{oauth}.OAuthBearerValidatorCallbackHandler",
            "sasl.oauthbearer.jwks.endpoint.url": self.keys.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "connections.max.reauth.ms": 3_600_000,  # With any limit, a session also ends with its token.
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "create.topic.policy.class.name": "ServicePolicy",
        }


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    if missing := missing_tools() + [tool for tool in ("javac", "openssl") if not shutil.which(tool)]:
        pytest.skip(f"not found: {', '.join(missing)}")
    folder = tmp_path_factory.mktemp("managed")
    make_certificates(folder, "unused")
    with TokenEndpoint(folder) as provider, ManagedKafka(folder, provider) as kafka:
        yield kafka


@pytest.fixture
def deploy(managed, tmp_path, monkeypatch):
    """The pipeline comes in with tokens, and the test through the plain listener."""
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)
    managed.provider.life, managed.provider.fault, made = LIFE, None, []

    def deploy(name, kafka="", sasl="", **settings):
        made.append(Deployment(managed.address, tmp_path, name))
        authority = managed.folder / "ca.pem"
        sections = (
            f'{kafka}\n[kafka.tls]\nca_file = "{authority}"\n[kafka.sasl]\nmechanism = "OAUTHBEARER"\n'
            f'token_url = "{managed.provider.url}"\ntoken_ca_file = "{authority}"\n'
            f'client_id = "{CLIENT_ID}"\n'
            f'client_secret_env = "CLIENT_SECRET"\nextensions = {{ logicalCluster = "lkc-1" }}\n{sasl}'
        )
        made[-1].configure(sections, brokers=managed.listener, model="plastic", **settings)
        return made[-1]

    yield deploy
    for deployment in made:
        deployment.close()
        print(*(worker.log for worker in deployment.workers))


def send_for(deployment, seconds, first=0):
    """Return the number of the next row."""
    rows, producer = threshold_rows(10 * seconds), deployment.producer()
    for number, (row, label) in enumerate(rows, first):
        deployment.send("features", {"id": number, "features": row}, producer=producer)
        deployment.send("labels", {"id": number, "label": label}, producer=producer)
        time.sleep(0.1)
    return first + len(rows)


def assert_all_served(deployment, count, provider):
    deployment.wait_until_done()
    assert [event["id"] for event in deployment.events("predictions")] == list(map(str, range(count)))
    assert deployment.saved_engine().counters.labels_learned == count
    log = deployment.workers[-1].log
    assert not [secret for secret in (CLIENT_SECRET, *provider.issued) if secret[-20:] in log]


def settings_of(deployment, use):
    (request,) = deployment.admin.describe_configs([ConfigResource("topic", deployment.topic(use))]).values()
    return {name: entry.value for name, entry in request.result().items()}


def test_a_worker_starts_under_confluent_clouds_rules_and_outlives_its_tokens(managed, deploy):
    deployment = deploy("cloud", snapshot_interval="1s")
    worker = deployment.start_worker()
    before = len(managed.provider.issued)
    assert_all_served(deployment, send_for(deployment, 2 * LIFE), managed.provider)
    assert len(managed.provider.issued) >= before + 3
    assert worker.log.count("serving from journal offset") == 1
    assert "tuning" not in worker.log
    assert '"ERROR"' not in worker.log
    assert settings_of(deployment, "snapshots")["segment.bytes"] == "52428800"


@pytest.mark.long
def test_a_worker_waits_out_an_outage_of_the_provider(managed, deploy):
    deployment = deploy("outage")
    worker = deployment.start_worker()
    count = send_for(deployment, 2)
    managed.provider.fault = 503, "away"
    count = send_for(deployment, 2 * LIFE, count)
    assert deployment.count("predictions") < count
    managed.provider.fault = None
    count = send_for(deployment, 2, count)
    deployment.wait_until_done()
    assert {event["id"] for event in deployment.events("predictions")} == set(map(str, range(count)))
    assert "could not be renewed: the token endpoint at 127.0.0.1" in worker.log


@pytest.mark.long
def test_every_command_signs_in_with_tokens(managed, deploy, tmp_path):
    deployment = deploy("commands", training={})
    assert deployment.run("check")["passed"]
    deployment.start_worker()
    trainer = deployment.start_worker(command="trainer")
    (tmp_path / "rows.csv").write_text("a,y\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(50)))
    deployment.produce(tmp_path / "rows.csv")
    deployment.send("features", b"junk")
    deployment.wait_until_done()
    time.sleep(2 * LIFE)
    deployment.run("model", "freeze")
    assert deployment.run("dead-letters", "list")["total"] == 1
    deployment.run("backup", "--out", tmp_path / "backup")
    deployment.run("record", "--out", tmp_path / "recording")
    assert thalweg_json("replay", tmp_path / "recording", "--verify")["verification"]["passed"]
    deployment.run("job", "start")
    wait_until(lambda: "done" in str(deployment.events("jobs")), "the job")
    trainer.stop()
    assert '"ERROR"' not in trainer.log


@pytest.mark.long
def test_a_refused_token_is_explained(deploy):
    deployment = deploy("refused", sasl='audience = "another"')
    result = Command("check", "-c", deployment.config_file).wait(2)
    assert "the broker refused the token" in result.stdout


@pytest.mark.long
def test_topics_are_created_where_no_tuning_is_allowed_and_take_the_settings_given(managed, deploy):
    deployment = deploy("serverless", 'compression = "gzip"\ntopic_config = { retention.ms = 86400000 }')
    assert deployment.run("check")["passed"]
    worker = deployment.start_worker()
    assert_all_served(deployment, send_for(deployment, 1), managed.provider)
    assert "serverless.snapshots was created without Thalweg's tuning" in worker.log
    assert settings_of(deployment, "snapshots")["cleanup.policy"] == "compact"
    retentions = [settings_of(deployment, use)["retention.ms"] for use in ("predictions", "journal")]
    assert retentions == ["86400000", "604800000"]
    batches = (managed.folder / "data/serverless.journal-0" / f"{0:020}.log").read_bytes()
    assert batches[22] & 7 == 1  # gzip, in the first batch's attributes


@pytest.mark.long
def test_a_refused_setting_names_topic_config(deploy):
    deployment = deploy("small", 'topic_config = { "segment.bytes" = 2000000 }')
    result = Command("check", "-c", deployment.config_file).wait(2)
    assert "'segment.bytes' is not allowed" in " ".join(result.stdout.split())
    assert "topic_config" in result.stdout
