"""Topics are watched and mended with no more than the rights that docs/security.md asks for."""

import pytest

from tests.cluster.conftest import account, secured  # noqa: F401
from tests.incidents.scenes import QUICK, assert_learned_once, delete_group, send_rows
from tests.support.apache_kafka import free_port
from tests.support.processes import probe

pytestmark = pytest.mark.broker


def grant_the_least(account):  # noqa: F811
    account.secured.allow("GROUP", account.name, "READ", exactly=True)
    for use in ("features", "labels", "control", "journal", "snapshots"):
        account.allow(use, "READ")
    for use in ("predictions", "drift", "dead-letters", "journal", "snapshots"):
        account.allow(use, "WRITE")
    for use in ("features", "labels", "control", "predictions", "drift", "dead-letters", "journal"):
        account.create(use)
    account.create("snapshots", **{"cleanup.policy": "compact"})


def test_lost_snapshots_and_offsets_are_mended_without_the_right_to_create_or_see_settings(account):  # noqa: F811
    account.use("mutual", account.tls(client="client"), **QUICK)
    grant_the_least(account)
    port = free_port()
    with account.start("worker", "--metrics-port", port) as worker:
        send_rows(account, 0, 100)
        worker.while_running(lambda: account.committed("features") == {0: 100}, "the rows")
        worker.while_running(lambda: probe(port, "/healthz") == (200, "ok\n"), "health")
        assert '"WARNING","logger":"thalweg"' not in worker.stderr

        account.truncate("journal", 1)
        account.delete("snapshots")
        worker.while_running(lambda: "may not create" in probe(port, "/healthz")[1], "the refusal")
        account.create("snapshots", **{"cleanup.policy": "compact"})
        worker.while_running(lambda: worker.stderr.count("written again") == 1, "the snapshots")
        worker.while_running(lambda: probe(port, "/readyz")[0] == 200, "health")
        worker.stop()

    delete_group(account)
    assert account.start("check", "--json").json()["passed"]
    with account.start("worker") as worker:
        send_rows(account, 100, 110)
        worker.while_running(lambda: account.committed("features") == {0: 110}, "the rows")
    assert_learned_once(account, 110)


def test_a_pipeline_that_shares_an_input_names_the_group_that_it_needs(account):  # noqa: F811
    account.use("mutual", account.tls(client="client"), **QUICK)
    grant_the_least(account)
    with account.config_file.open("a") as config:
        config.write(f'[pipelines.b]\ntopics.labels = "{account.topic("labels")}"\n')
    assert f"may not join consumer group {account.name}.b" in account.start("worker").wait(2).stderr
