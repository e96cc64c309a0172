import os

import pytest
from hypothesis import settings

from tests.support.data import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
