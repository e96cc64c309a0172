"""Writes a backup of a blend with windows and waiting rows, into a new folder. It starts an Apache Kafka.

Run it when a format number rises: python -m tests.formats.backups.make_samples tests/formats/vN-backup.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.incidents.test_backup import BLEND, feed
from tests.support.apache_kafka import ApacheKafka
from tests.support.deployment import Deployment


def main(folder):
    with (
        tempfile.TemporaryDirectory() as scratch,
        ApacheKafka(scratch) as kafka,
        closing(Deployment(kafka.address, Path(scratch), "sample")) as deployment,
    ):
        deployment.configure(**BLEND, label_wait="3650d")
        deployment.start_worker()
        feed(deployment, range(300), range(200))
        folder.mkdir()
        deployment.run("backup", "--out", folder / "sample.backup")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
