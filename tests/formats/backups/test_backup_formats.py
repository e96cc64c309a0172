from pathlib import Path

import pytest

from tests.incidents.test_backup import BLEND, feed, totals


@pytest.mark.parametrize("samples", ["v1-backup"])
def test_a_stored_backup_brings_back_its_models_and_waiting_rows(deployment, samples):
    deployment.configure(**BLEND, label_wait="3650d")
    deployment.run("restore", Path(__file__).parents[1] / samples / "sample.backup")
    deployment.start_worker()
    feed(deployment, [300], range(200, 300))
    (event,) = deployment.events("predictions")
    assert (event["labels_learned"], event["derived"]["count"]) == (50, 8)
    assert totals(deployment) == [301, 300, 0, 0]
