"""TLS, SASL and ACLs, against Apache Kafka."""

import asyncio
import socket

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

from thalweg.schemas import load_config
from thalweg.workers.kafka.driver.app import faust_credentials
from thalweg.workers.replay.recording import read_recording

pytestmark = pytest.mark.broker


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("a,label\n" + "".join(f"{n % 10},{n % 10 > 4}\n" for n in range(300)))
    return path


def serve(account, table):
    """Send the table through a worker, and return all that the commands printed."""
    with account.start("worker") as worker:
        worker.while_running(lambda: "ready" in worker.stderr, "the worker")
        produce = account.start("produce", table).wait()
        worker.while_running(lambda: account.committed("labels") == {0: 300}, "the labels")
        worker.stop()
    assert [event["id"] for event in account.events("predictions")] == [str(n) for n in range(300)]
    return worker.stderr + produce.stdout + produce.stderr


def findings(command, status=2):
    return [
        (found["check"], found["topic"])
        for found in command.json(status)["findings"]
        if found["level"] == "error"
    ]


def test_a_pipeline_runs_over_tls_with_scram_and_keeps_the_password_to_itself(account, table, tmp_path):
    (tmp_path / "password").write_text(f"{account.secured.password}\n")
    account.use("sasl", account.tls() + account.sasl(password='password_file = "password"'))
    account.allow_all()
    printed = serve(account, table)
    recording = tmp_path / "saved.recording"
    account.start("record", "--out", recording).wait()
    assert account.start("replay", recording, "--verify", "--json").json()["verification"]["passed"]

    with recording.open("rb") as file:
        entries = list(read_recording(file))
    snapshot = account.saved_engine().save(everything=True)
    kept = [printed, entries, snapshot, [record.value() for record in account.records("journal")]]
    assert account.name in repr(entries)
    assert account.secured.password not in repr([*kept, load_config(account.config_file)])


def test_a_pipeline_runs_over_mutual_tls_with_the_least_rights(account, table):
    account.use("mutual", account.tls(client="client"))
    assert f"may not join consumer group {account.name}" in account.start("worker").wait(2).stderr
    account.secured.allow("GROUP", account.name, "READ")
    assert f"no rights on topic {account.topic('features')}" in account.start("worker").wait(2).stderr

    for use in ("features", "labels", "control", "journal", "snapshots"):
        account.allow(use, "READ")
    for use in ("features", "labels", "predictions", "drift", "dead-letters", "snapshots"):
        account.allow(use, "WRITE")
    assert "Grant the account CREATE" in account.start("produce", table).wait(2).stderr
    for use in ("features", "labels", "control", "predictions", "drift", "dead-letters", "journal"):
        account.create(use)
    assert findings(account.start("check", "--json")) == [
        ("rights", account.topic("journal")),
        ("rights", account.topic("snapshots")),
    ]
    assert f"may not write topic {account.topic('journal')}" in account.start("worker").wait(2).stderr

    account.allow("journal", "WRITE")
    account.create("snapshots", **{"cleanup.policy": "compact"})
    assert "Grant the account DESCRIBE_CONFIGS" in account.start("check").wait().stdout
    assert account.secured.key_password not in serve(account, table)


def test_check_finds_a_group_and_topics_that_the_account_may_not_use(account):
    account.use("unencrypted", account.sasl("SCRAM-SHA-256"), model="none")
    found = account.start("check", "--json").json(2)["findings"]

    hidden = [account.topic(use) for use in ("features", "drift", "dead-letters", "journal", "snapshots")]
    assert [(item["check"], item["topic"]) for item in found[:-1]] == [("rights", t) for t in (None, *hidden)]
    assert found[4]["remedy"] == "Grant the account READ and WRITE on that topic"
    assert "unencrypted" in found[-1]["problem"]


def test_check_warns_of_the_rights_that_only_a_trainer_needs(account):
    account.use("sasl", account.tls() + account.sasl())
    account.add_training()
    account.secured.allow("GROUP", account.name, "READ", exactly=True)
    for use in (
        "features",
        "labels",
        "control",
        "predictions",
        "drift",
        "examples",
        "dead",
        "journal",
        "snapshots",
    ):
        account.allow(use, "READ", "WRITE", "CREATE")
    found = account.start("check", "--json").json()["findings"]

    group, jobs = (item["problem"] for item in found if item["level"] == "warning")
    assert f"{account.name}.trainer" in group
    assert account.topic("jobs") in jobs


def bootstrap_as_faust_would(account, monkeypatch):
    for name, value in account.variables.items():
        monkeypatch.setenv(name, value)
    kafka = load_config(account.config_file).kafka

    async def bootstrap():
        security = credentials_to_aiokafka_auth(faust_credentials(kafka))
        client = AIOKafkaClient(bootstrap_servers=kafka.addresses, **security)
        try:
            await client.bootstrap()
            return client.cluster.brokers()
        finally:
            await client.close()

    return asyncio.run(bootstrap())


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_both_libraries_sign_in_and_trust_the_systems_authorities(account, monkeypatch, mechanism):
    account.use("sasl", "[kafka.tls]\n" + account.sasl(mechanism))
    account.allow_all()
    assert "certificate is not trusted" in account.start("check").wait(2).stderr
    account.variables["SSL_CERT_FILE"] = str(account.secured.folder / "ca.pem")
    account.start("check").wait()
    assert bootstrap_as_faust_would(account, monkeypatch)


def test_both_libraries_verify_host_names(account, monkeypatch, caplog):
    account.use(
        account.secured.listeners["sasl"].replace("127.0.0.1", "localhost"), account.tls() + account.sasl()
    )
    error = account.start("check").wait(2).stderr
    assert "not valid for 'localhost'" in error
    assert "advertises" not in error  # librdkafka itself refused
    with pytest.raises(KafkaConnectionError):
        bootstrap_as_faust_would(account, monkeypatch)
    assert "not valid for 'localhost'" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("password", ("refused the username or password", "password_env")),
        ("certificate", ("certificate is not trusted", "Set ca_file")),
        ("broker", ("Connection refused", "THALWEG_BROKERS")),
    ],
)
def test_every_command_explains_a_failure_to_connect_within_30_seconds(
    account, table, tmp_path, fault, words
):
    listener = account.secured.closed_address if fault == "broker" else "sasl"
    account.use(listener, account.tls("other-ca" if fault == "certificate" else "ca") + account.sasl())
    account.add_training()
    password = "not-the-password" if fault == "password" else account.secured.password
    lines = ["worker", "check", "model show", "model export", "model freeze", "dead-letters list"]
    lines += ["trainer", "job list"]
    commands = [*map(str.split, lines), ["dead-letters", "resend", "--all"], ["produce", table]]
    commands += [["record", "--out", tmp_path / "saved.recording"]]

    for command in [account.start(*arguments, PASSWORD=password) for arguments in commands]:
        printed = command.wait(2, seconds=30).stdout + command.stderr
        assert all(word in printed for word in words), printed
        assert len(command.stderr.splitlines()) == 1, printed
        assert password not in printed


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def test_a_listener_that_does_not_fit_is_explained(account, silent):
    tls, sasl = account.tls(), account.sasl()
    cases = [
        ("sasl", sasl, "needs [kafka.tls]"),
        ("sasl", tls, "needs [kafka.sasl]"),
        (account.brokers, tls, "remove [kafka.tls]"),
        (account.brokers, sasl, "Remove [kafka.sasl]"),
        ("unencrypted", account.sasl("PLAIN"), "supported mechanisms: SCRAM"),
        ("mutual", tls, "wants a client certificate"),
        ("mutual", account.tls(client="stranger"), "wants a client certificate"),
        (f"127.0.0.1:{silent.getsockname()[1]}", tls + sasl, "does not answer"),
        ("astray", "", "advertised.listeners"),
        ("misnamed", tls + sasl, "advertises localhost"),
    ]
    commands = []
    for number, (listener, sections, _) in enumerate(cases):
        account.config_file = account.config_file.with_name(f"{number}.toml")
        account.use(listener, sections)
        commands.append(account.start("check"))
    for command, (_, _, words) in zip(commands, cases, strict=True):
        assert words in command.wait(2, seconds=30).stdout
