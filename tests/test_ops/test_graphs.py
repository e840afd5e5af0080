import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from pcssl import ops
from pcssl.errors import PcsslError

both_laplacians = pytest.mark.parametrize("normalized", [False, True])


def random_case(seed):
    """Of any size, perhaps in two parts, with repeats, flat or straight."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.choice([1, 2, 5, 60, 260]), 3)) * rng.choice([0, 1, 1, 1], 3)
    points[: len(points) // 3] += rng.choice([0, 100])
    points = points[rng.integers(len(points), size=len(points))] if seed % 3 == 0 else points
    graph = (
        ops.radius_graph(points, 0.8) if seed % 2 else ops.knn_graph(points, rng.integers(1, 12))
    )
    return graph, rng.normal(size=(len(points), 2))


def test_graphs_equal_their_dense_definitions():
    points = np.random.default_rng(0).normal(size=(80, 3))
    distances = cdist(points, points)
    near = distances.argsort().argsort() <= 6
    edges, reach = (near | near.T) & (distances > 0), (distances * near).sum(axis=1) / 6
    for sigma, width in ((0.7, 0.7), (None, np.sqrt(reach * reach[:, None]))):
        expected = edges * np.exp(-((distances / width) ** 2))
        assert_allclose(ops.knn_graph(points + 5e6, 6, sigma).toarray(), expected, atol=1e-7)
    expected = ((distances > 0) & (distances < 0.9)) * np.exp(-((distances / 0.45) ** 2))
    assert_allclose(ops.radius_graph(points, 0.9).toarray(), expected)


@both_laplacians
@pytest.mark.parametrize("seed", range(24))
def test_filters_equal_a_dense_eigendecomposition(seed, normalized):
    graph, signal = random_case(seed)
    weights = graph.toarray()
    assert (weights == weights.T).all() and not weights.diagonal().any()
    degrees = weights.sum(axis=1)
    scales = np.where(degrees, degrees, 1) ** (-0.5 * normalized)
    dense = scales[:, None] * (np.diag(degrees) - weights) * scales
    laplacian, (values, vectors) = ops.laplacian(graph, normalized), np.linalg.eigh(dense)
    assert_allclose(laplacian.toarray(), dense, atol=1e-12)
    top = values[-1] or 1

    def check(found, response):
        assert_allclose(found, vectors @ np.diag(response) @ vectors.T @ signal, atol=1e-4)

    def heat(frequencies):
        return np.exp(-5 * frequencies / top)

    basis = ops.fourier_basis(laplacian)
    check(basis.inverse(basis.transform(signal)), np.ones(len(values)))
    check(basis.filter(signal, heat), heat(values))
    check(ops.chebyshev_filter(laplacian, signal, heat), heat(values))
    check(ops.haar_filter(laplacian, signal), 1 - values / top)
    check(ops.haar_filter(laplacian, signal, high=True), values / top)
    check(ops.regularize(laplacian, signal, 2.0), 1 / (1 + 2 * values))
    count = np.diff(values, append=values[-1]).argmax() + 1  # never within equal frequencies
    if values[-1]:
        check(ops.ideal_filter(laplacian, signal, count), np.arange(len(values)) < count)
        check(ops.ideal_filter(laplacian, signal, count, True), np.arange(len(values)) >= count)
    assert ops.regularize(laplacian, signal[:, 0], 1).shape == (len(signal),)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@both_laplacians
def test_graphs_and_filters_agree_with_pygsp(normalized):
    from pygsp import filters, graphs

    points = np.random.default_rng(1).random((300, 3))
    kind = "normalized" if normalized else "combinatorial"
    options = dict(k=8, sigma=0.04, center=False, rescale=False, symmetrize_type="maximum")
    theirs = graphs.NNGraph(points, lap_type=kind, **options)
    # Its weights are exp(-d / sigma) on the same edges.
    graph = ops.knn_graph(points, 8, sigma=0.2)
    assert ((graph.toarray() > 0) == (theirs.W.toarray() > 0)).all()
    theirs, laplacian = graphs.Graph(graph, lap_type=kind), ops.laplacian(graph, normalized)
    theirs.compute_fourier_basis()
    basis, signal = ops.fourier_basis(laplacian), points[:, 0]
    assert_allclose(laplacian.toarray(), theirs.L.toarray(), atol=1e-12)
    assert_allclose(basis.frequencies, theirs.e, atol=1e-9)
    assert_allclose(abs(basis.transform(signal)), abs(theirs.gft(signal)), atol=1e-7)
    pairs = [
        (ops.haar_filter(laplacian, signal), lambda x: 1 - x / theirs.lmax),
        (ops.haar_filter(laplacian, signal, high=True), lambda x: x / theirs.lmax),
        (ops.ideal_filter(laplacian, signal, 20), lambda x: 1.0 * (x <= theirs.e[19])),
        (ops.regularize(laplacian, signal, 3), lambda x: 1 / (1 + 3 * x)),
    ]
    for found, response in pairs:
        expected = filters.Filter(theirs, response).filter(signal, method="exact")
        assert_allclose(found, expected, atol=1e-6)
    found = ops.chebyshev_filter(laplacian, signal, lambda x: np.exp(-10 * x / theirs.lmax))
    assert_allclose(found, filters.Heat(theirs, 10).filter(signal, method="chebyshev"), atol=1e-6)


def test_a_large_cloud_is_refused_a_basis_at_once_and_takes_the_polynomial():
    points = np.random.default_rng(0).random((20_000, 3))
    laplacian, started = ops.laplacian(ops.knn_graph(points)), time.process_time()
    with pytest.raises(PcsslError, match=r"20,000.*chebyshev_filter"):
        ops.ideal_filter(laplacian, points, 10)
    with pytest.raises(PcsslError, match="Lower radius"):
        ops.radius_graph(points, 2)
    assert time.process_time() - started < 2
    found = ops.chebyshev_filter(laplacian, points, np.square, order=2)
    assert_allclose(found, laplacian @ (laplacian @ points), atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.knn_graph(np.zeros((2, 5, 3))), "one cloud"),
        (lambda: ops.knn_graph(np.zeros((0, 3))), "one cloud"),
        (lambda: ops.knn_graph(np.full((4, 3), np.nan)), "not finite"),
        (lambda: ops.knn_graph(np.eye(3), 0), "k must be"),
        (lambda: ops.haar_filter(ops.laplacian(ops.knn_graph(np.eye(3))), [1, 2]), r"shape \[3\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(PcsslError, match=message):
        call()
