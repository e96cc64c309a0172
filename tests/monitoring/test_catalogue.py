import re

from tests.support.data import ROOT
from thalweg.workers.monitoring.catalogue import METRICS


def test_the_docs_list_every_metric():
    documented = (ROOT / "docs" / "monitoring.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in documented] == []


def test_no_help_text_leans_on_its_neighbour():
    """Prometheus and Grafana show each by itself."""
    leaning = re.compile(r"\b(those|these|their log|the next)\b")
    assert [name for name, metric in METRICS.items() if leaning.search(metric.meaning)] == []
