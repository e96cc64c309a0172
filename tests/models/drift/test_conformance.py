"""What every detector of input drift guarantees, whatever its encoder and method."""

import numpy as np
import pytest

from thalweg.models.drift.detector import DetectorSettings, InputDetector

NOMINAL = [False] * 5 + [True, False]


@pytest.fixture(params=["pca", "kpca", "autoencoder"])
def encoder(request):
    return request.param


@pytest.fixture(params=["improved", "published"])
def settings(request, encoder):
    return DetectorSettings(encoder=encoder, method=request.param, window=400)


def awkward_stream():
    """Three changes, with gaps, a huge value, a nominal column and a column that starts late."""
    random = np.random.default_rng(0)
    rows = random.normal(0.3, 0.03, (3000, 7))
    rows[700:1700, :3] = random.uniform(0, 1, (1000, 3))
    rows[2300:, 1:5] = random.integers(0, 2, (700, 4))
    rows[:, 5] = random.integers(0, 2, len(rows))
    rows[random.random(rows.shape) < 0.02] = np.nan
    rows[[2700, 1300], 1] = 1e308, -np.inf
    rows[1500:1510] = np.nan
    rows[:1000, 6] = np.nan
    return rows


def feed(settings, rows, cuts, reload=False):
    detector, alarms = InputDetector(settings), []
    for batch in np.split(rows, cuts):
        width = 7 if detector.rows_seen + len(batch) > 1000 else 6
        detector.reshape(NOMINAL[:width])
        alarms += detector.update(batch[:, :width])
        if reload:
            detector = InputDetector.from_bytes(detector.to_bytes())
    return alarms, detector.to_bytes()


@pytest.mark.parametrize("size", [1, 7, 333])
def test_batching_changes_nothing(settings, size):
    rows = awkward_stream()
    whole = feed(settings, rows, [])
    assert len(whole[0]) >= 2
    assert feed(settings, rows, range(size, len(rows), size)) == whole


def test_resuming_equals_never_stopping(settings):
    rows = awkward_stream()
    cuts = sorted([0, 50, 103, 760, *np.random.default_rng(1).integers(0, len(rows), 40)])
    assert feed(settings, rows, cuts, reload=True) == feed(settings, rows, [])
