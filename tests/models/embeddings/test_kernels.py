import numpy as np
import pytest
import scipy.optimize
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer

from tests.models.embeddings.support import shuffled_digits, unit
from thalweg.models.embeddings.alignment import GAMMA_FACTORS, aligned_kernel, best_shares
from thalweg.models.embeddings.feature_maps import fourier, gaussian, median_gamma, nystroem, spread_landmarks
from thalweg.models.embeddings.layers import Affine, ArcCosine, Cosine, run_layers
from thalweg.models.embeddings.products import Multiplier

X, DIGITS = (part[:400] for part in shuffled_digits(0))
X, LABELS = unit(X), (DIGITS >= 5).astype(np.int32)
GAMMA = median_gamma(X, np.random.default_rng(0))


def gram(layers, rows=X):
    embedded = run_layers(layers, rows)
    return embedded @ embedded.T


def alignment(gram, labels):
    """The cosine between the centred kernel and the centred agreement of the labels."""
    centring = np.eye(len(labels)) - 1 / len(labels)
    kernel, target = (centring @ matrix @ centring for matrix in (gram, labels[:, None] == labels))
    return np.sum(kernel * target) / (np.linalg.norm(kernel) * np.linalg.norm(target))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 7), (6, 64, 8), (13, 17, 25)])
def test_the_product_is_numpys(shape):
    (n_rows, depth, width), random = shape, np.random.default_rng(0)
    rows, weights, offsets = (random.normal(size=size) for size in ((n_rows, depth), (depth, width), width))
    assert Multiplier(weights, offsets)(rows) == pytest.approx(rows @ weights + offsets, abs=1e-13)


@pytest.mark.parametrize("factor", [1e-6, 1, 30, 1e6])
def test_the_gaussian_kernel_is_scikit_learns(factor):
    expected = rbf_kernel(X[50:], X[:50], gamma=factor * GAMMA)
    assert np.allclose(gaussian(X[:50], factor * GAMMA)(X[50:]), expected, rtol=1e-12, atol=1e-80)


def test_the_default_gamma_passes_over_repeated_rows():
    random = np.random.default_rng(0)
    assert median_gamma(np.array([[0.0]] * 50 + [[2.0]]), random) == 0.25
    assert median_gamma(np.ones((9, 2)), random) == 1


def test_nystroem_is_scikit_learns_and_exact_on_its_landmarks():
    peer = Nystroem(gamma=GAMMA, n_components=100, random_state=0).fit(X)
    layers = nystroem(gaussian(peer.components_, GAMMA))
    assert np.allclose(gram(layers), peer.transform(X) @ peer.transform(X).T, rtol=0, atol=1e-9)
    assert np.allclose(gram(layers, peer.components_), rbf_kernel(peer.components_, gamma=GAMMA), atol=1e-9)


def test_nystroem_drops_repeated_landmarks():
    assert run_layers(nystroem(gaussian(np.repeat(X[:5], 4, axis=0), GAMMA)), X).shape == (len(X), 5)


def test_fourier_features_are_scikit_learns_and_as_near_the_kernel():
    peer = RBFSampler(gamma=GAMMA, n_components=4096, random_state=0).fit(X)
    same = [Affine(peer.random_weights_, peer.random_offset_), Cosine()]
    assert np.allclose(run_layers(same, X), peer.transform(X), rtol=0, atol=1e-12)
    own = fourier(X.shape[1], 4096, GAMMA, np.random.default_rng(0))
    ours, theirs = (np.std(gram(layers) - rbf_kernel(X, gamma=GAMMA)) for layers in (own, same))
    assert ours < min(0.02, 1.3 * theirs)


@pytest.mark.parametrize(("order", "orthogonal"), [(0, 0.5), (1, 1 / np.pi), (2, 0.5)])
def test_an_arc_cosine_kernel_is_that_of_a_wide_random_layer(order, orthogonal):
    assert ArcCosine(np.array([[1.0, 0]]), order)(np.array([[0, 1.0]])) == pytest.approx(orthogonal)
    random = np.random.default_rng(0)
    rows = random.normal(size=(4, 3))
    drive = rows @ random.normal(size=(3, 400_000))
    units = (drive > 0) * drive**order
    assert ArcCosine(rows, order)(rows) == pytest.approx(2 * units @ units.T / 400_000, rel=0.03, abs=0.01)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_second_arc_cosine_layer_is_the_kernel_of_the_firsts_features(order):
    rows = np.random.default_rng(0).normal(size=(6, 9))
    features = run_layers(nystroem(ArcCosine(rows, order)), rows)
    assert ArcCosine(rows, order, 2)(rows) == pytest.approx(ArcCosine(features, order)(features), rel=1e-3)


@pytest.mark.parametrize("labels", [LABELS, DIGITS, np.random.default_rng(0).permutation(LABELS)])
def test_the_mixture_is_aligned_at_least_as_well_as_any_base(labels):
    mixture = aligned_kernel(X, X, labels, GAMMA)
    best_base = max(alignment(rbf_kernel(X, gamma=GAMMA * factor), labels) for factor in GAMMA_FACTORS)
    assert mixture.shares.sum() == pytest.approx(1)
    assert alignment(mixture(X), labels) >= best_base - 1e-9


def test_the_shares_solve_the_whole_least_squares_problem():
    random = np.random.default_rng(0)
    rows = random.normal(size=(80, 3))
    labels = (rows[:, 0] + rows[:, 1] > 0).astype(np.int32)
    grams = [rbf_kernel(rows[:, [column]]) for column in range(3)]
    *bases, target = (
        KernelCenterer().fit_transform(m).ravel() for m in [*grams, 1.0 * (labels[:, None] == labels)]
    )
    expected, _ = scipy.optimize.nnls(np.column_stack(bases), target)
    assert min(expected[:2]) > 0
    assert best_shares(grams, labels) == pytest.approx(expected / expected.sum())
    assert best_shares(grams, 0 * labels) == pytest.approx([1 / 3] * 3)


def test_spread_landmarks_approximate_the_kernel_better():
    kernel = rbf_kernel(X, gamma=4 * GAMMA)
    drawn, spread = (
        np.linalg.norm(gram(nystroem(gaussian(landmarks, 4 * GAMMA))) - kernel)
        for landmarks in (X[:40], spread_landmarks(X[:40], X))
    )
    assert spread < 0.7 * drawn
