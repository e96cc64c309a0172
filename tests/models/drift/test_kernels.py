"""The kernels against plain NumPy and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA, KernelPCA

from tests.models.drift import references
from tests.models.drift.streams import noise
from thalweg.models.drift import channels, evidence, matrices, published, sums
from thalweg.models.drift.abcd import Abcd
from thalweg.models.drift.encoders import fit_encoder, mean_squared_errors
from thalweg.models.drift.scaling import fit_scaling, standardise
from thalweg.models.drift.settings import DetectorSettings


def test_scaling():
    X = np.random.default_rng(0).standard_cauchy((400, 4)) * [1, 1e-8, 1e8, 1]
    X[:200, 3] = 2.5
    X[[5, 6, 300, 301], 0] = np.nan, -1e30, np.inf, 1e30
    found = standardise(X, fit_scaling(X[:100], np.zeros(4, bool)))
    expected = np.transpose([references.standardise(column[:100], column) for column in X.T])
    assert_allclose(found, expected, atol=1e-5)


def test_each_category_is_an_indicator_and_unseen_ones_share_one():
    codes = np.array([[0.0, 1, 2] * 40 + [7, 9, np.nan]]).T.copy()
    found = standardise(codes, fit_scaling(codes[:120], np.ones(1, bool)))
    assert ((found > 0) == np.column_stack([codes == 0, codes == 1, codes == 2, codes > 2])).all()
    assert np.isnan(found[-1]).all()


def rebuild(X, rows, **options):
    settings = DetectorSettings(**options)
    encoder = fit_encoder(X, X.mean(axis=0, dtype=float), X.shape[1], settings)
    return encoder.rebuild(rows, settings)


def correlated(width):
    X = noise(150, width) @ noise(width, width, seed=1) / np.sqrt(width)
    return np.split(X.astype(np.float32), [100])


@pytest.mark.parametrize("width", [2, 7, 10, 12, 130, 300])
def test_pca(width):
    X, rows = correlated(width)
    pca = PCA(min(width // 2, 99), svd_solver="full").fit(X.astype(float))
    assert_allclose(rebuild(X, rows), pca.inverse_transform(pca.transform(rows)), atol=1e-4)


def test_pca_drops_directions_that_the_rows_do_not_span():
    X = np.outer(noise(100, 1), [1, 1, 0, 0, 0, 0]).astype(np.float32)
    assert_allclose(rebuild(X, np.float32([[2, 0, 1, 1, 1, 1]])), [[1, 1, 0, 0, 0, 0]], atol=1e-5)


@pytest.mark.parametrize("width", [2, 11, 40])
def test_kernel_pca(width):
    X, rows = correlated(width)
    kpca = KernelPCA(width // 2, kernel="rbf", fit_inverse_transform=True, eigen_solver="dense")
    expected = kpca.fit(X.astype(float)).inverse_transform(kpca.transform(rows.astype(float)))
    assert_allclose(rebuild(X, rows, encoder="kpca", method="published"), expected, atol=1e-4)


@pytest.mark.parametrize("width", [2, 12])
def test_kernel_pca_for_standardised_rows(width):
    X, rows = correlated(width)
    kpca = KernelPCA(width, kernel="rbf", alpha=0.001, fit_inverse_transform=True, eigen_solver="dense")
    expected = 2 * kpca.fit(X.astype(float) / 2).inverse_transform(kpca.transform(rows.astype(float) / 2))
    assert_allclose(rebuild(X, rows, encoder="kpca"), expected, atol=2e-3)


@pytest.mark.parametrize(("method", "rate"), [("published", 0.001), ("improved", 0.05)])
def test_autoencoder(method, rate):
    X, rows = correlated(4)
    random = np.random.default_rng(3)
    layout = [((2, 4), 4), (2, 4), ((2, 4), 2), (4, 2)]
    weights = [random.uniform(-1, 1, shape) / np.sqrt(inputs) for shape, inputs in layout]
    if method == "improved":
        weights[1], weights[3] = weights[1] + 1, weights[3] - weights[2].sum(axis=0)
    network = references.train_autoencoder(X, weights, rate, squash=method == "published")
    assert_allclose(rebuild(X, rows, encoder="autoencoder", method=method, seed=3), network(rows), atol=1e-3)


@pytest.mark.parametrize("encoder", ["pca", "kpca", "autoencoder"])
def test_a_missing_cell_is_filled_with_the_mean_and_left_out_of_the_loss(encoder):
    X, rows = correlated(20)
    gaps = np.random.default_rng(0).random(rows.shape) < 0.2
    gaps[-1] = True
    gappy, losses = np.where(gaps, np.nan, rows), np.empty(len(rows), np.float32)
    rebuilt = rebuild(X, gappy, encoder=encoder)
    assert_allclose(rebuilt, rebuild(X, np.where(gaps, X.mean(axis=0), rows), encoder=encoder), atol=1e-3)
    mean_squared_errors(gappy, rebuilt, losses)
    assert_allclose(losses, [*np.nanmean((gappy - rebuilt)[:-1] ** 2, axis=1), np.nan], rtol=1e-5)


def test_channels():
    inputs, losses = np.float32([[1, 0], [-2, 4], [np.nan, 5], [3, 12]]), np.float32([0, 1, np.nan])
    steps = [[3, 4], [np.nan, np.e - 1], [np.nan, 8]]
    expected = np.column_stack([inputs[1:], abs(inputs[1:]), steps, np.log(losses + 0.01)])
    assert_allclose(channels.to_channels(inputs, losses)[:, :7], expected, rtol=1e-6)


@pytest.mark.parametrize(("n1", "n2"), [(48, 24), (104, 32), (1000, 240)])
@pytest.mark.parametrize("autocorrelation", [0, 0.9, 0.99])
def test_evidence_equals_direct_computation_and_the_filter_hides_none(n1, n2, autocorrelation):
    values = noise(n1 + n2, 48, autocorrelation)
    values[:, 16:32] += noise(n1 + n2, 16, seed=1)
    values[:, 32:] = np.exp(values[:, 32:]) * np.tile([1, -1], 8)
    values[n1:] += np.tile(np.linspace(0, 6, 16), 3)
    values = values.astype(np.float32)
    running, marks = sums.new_sums(48), np.empty((1, 3, evidence.BASELINE_SIZE))
    for start in range(0, n1 + n2, 8):
        if start == n1:
            evidence.summarise(running, marks, 0, 0)
        sums.add_block(values, start, start + 8, running)
    for channel, series in enumerate(values.T.astype(float)):
        before, after = series[:n1], series[n1:]
        found = evidence.weigh(marks, 0, channel, float(n2), after.sum(), after @ after)
        assert found == pytest.approx(references.evidence(before, after), rel=1e-6)
        assert evidence.could_pass(marks, 0, running, *divmod(channel, sums.LANES), found * 0.999)


@pytest.mark.parametrize("window", [60, 200, 1000, 1024, 5000])
def test_marks_spread_geometrically_over_the_window(window):
    marked_at = np.full(channels.count_marks(window), -1)
    running, marks = sums.new_sums(4), np.empty((len(marked_at), 1, evidence.BASELINE_SIZE))
    block = np.zeros((8, sums.LANES), np.float32)
    for position in range(0, 3 * window, 8):
        channels.scan(block, 1, position, running, marks, marked_at, 0, window, np.inf)
        ages = np.sort(position + 16 - marked_at)
        if position > 2 * window:
            assert ages[:4].tolist() == [8, 16, 24, 32]
            assert (ages[1:] <= 2 * ages[:-1]).all()
            assert ages[-1] >= 0.75 * window


def test_the_published_score_is_symmetric_and_four_for_no_change():
    assert published.score(40.0, 0.2, 0.01, 90.0, 0.25, 0.02) == published.score(
        90.0, 0.25, 0.02, 40.0, 0.2, 0.01
    )
    assert published.score(40.0, 0.2, 0.0, 90.0, 0.2, 0.0) == 4


def test_the_published_method_equals_its_plain_statement():
    X = 0.3 + 0.05 * noise(900, 10)
    X[300:, :4] += 0.4
    X[600:, 4:] += 0.2 * noise(300, 6, seed=1)
    drifts = Abcd(method="published").update_many(X)
    expected = list(references.published_alarms(X))
    assert len(drifts) == len(expected) >= 2
    for drift, (*found, severity) in zip(drifts, expected, strict=True):
        assert [drift.detected_at, drift.change_point, sorted(map(int, drift.features))] == found
        assert drift.severity == pytest.approx(severity, rel=1e-4)


@pytest.mark.parametrize(
    "rows",
    [noise(80, 60), noise(3, 60), noise(9, 1), noise(9, 2), np.eye(20), np.zeros((4, 4)), np.ones((5, 90))],
    ids=["full", "low rank", "one", "two", "equal values", "zero", "constant"],
)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_eigenpairs_and_solutions(rows, scale):
    matrix, identity = scale * rows.T @ rows, np.eye(rows.shape[1])
    values, vectors = matrices.eigenpairs(matrix)
    assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1], atol=1e-11 * scale)
    assert_allclose(vectors @ vectors.T, identity, atol=1e-13)
    assert_allclose(vectors.T * values @ vectors, matrix, atol=1e-11 * scale)
    matrix += 0.001 * scale * identity
    assert_allclose(matrices.solve(matrix, matrix @ rows.T), rows.T, atol=1e-8)
