"""The log's warning about labels that miss their rows."""

import json

from tests.support.processes import wait_until
from thalweg.workers.monitoring.missed_labels import MissedLabels


def test_the_share_is_that_of_the_labels_sent_since_the_last_review(caplog):
    watch = MissedLabels("p", {"labels_late": 5000})
    watch.review({"labels_late": 5050, "labels_learned": 1000})
    watch.review({"labels_late": 5070, "labels_learned": 1000})  # too few to judge
    assert caplog.messages == []
    watch.review({"labels_late": 5080, "labels_learned": 11_000, "rows_defaulted": 9900})
    watch.review({"labels_late": 9000, "labels_learned": 11_000, "rows_defaulted": 9900})
    (warning,) = caplog.messages
    assert warning.startswith("p: 30 of the last 130 labels came after label_wait")


def test_it_warns_of_requests_that_nobody_answers(caplog):
    watch = MissedLabels("p", {})
    watch.review({"requests_answered": 95, "requests_unanswered": 5, "rows_expired": 2000})
    assert caplog.messages == []
    watch.review({"requests_answered": 100, "requests_unanswered": 30})
    (warning,) = caplog.messages
    assert warning.startswith("p: 25 of the last 30 label requests were paid for")


def test_a_worker_warns_of_labels_that_find_no_row(deployment):
    deployment.configure(model="hoeffding", label_wait="100ms", snapshot_interval="200ms")
    worker = deployment.start_worker()
    deployment.send("labels", *({"id": n, "label": True} for n in range(100)))
    deployment.wait_until_done()

    def have_expired():
        deployment.send("features", {"id": "row", "features": {}})  # a reason for a snapshot
        deployment.wait_until_done()
        return deployment.saved_engine().counts()["labels_unmatched"] == 100

    wait_until(have_expired, "the waits to end", 60)
    worker.stop()
    warnings = [entry for entry in map(json.loads, worker.log.splitlines()) if entry["level"] == "WARNING"]
    assert any("100 of the last 100 labels found no row" in entry["message"] for entry in warnings)
