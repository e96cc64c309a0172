import os
import signal

import pytest
from hypothesis import settings

from tests.support.apache_kafka import ApacheKafka, missing_tools
from tests.support.data import DATA
from tests.support.deployment import Deployment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of public streams."""
    if not DATA.is_dir():
        pytest.skip("the public streams are absent: set THALWEG_DATA to their folder")
    return DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped under CI=true: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """An Apache Kafka that lives as long as the test run."""
    if missing := missing_tools():
        pytest.skip(f"Apache Kafka needs Java 17 and Maven; not found: {', '.join(missing)}")
    with ApacheKafka(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def brokers(kafka):
    return kafka.address


@pytest.fixture
def deployment(brokers, tmp_path):
    deployed = Deployment(brokers, tmp_path)
    yield deployed
    deployed.close()
    for worker in deployed.workers:
        print(worker.log)  # shown when the test has failed


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka" in item.fixturenames:
            item.add_marker(pytest.mark.broker)
        if item.path.name.startswith("slow_"):
            item.add_marker(pytest.mark.long)
