"""Filters of `[N]` or `[N, C]` signals on a graph, given its Laplacian."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Response = Callable[[np.ndarray], Any]

_MAX_DENSE_SIZE = 5000
_MIN_LANCZOS_POINTS = 200


class FourierBasis(NamedTuple):
    """A Laplacian's eigenvalues, ascending, and its eigenvectors as columns."""

    frequencies: np.ndarray
    vectors: np.ndarray

    def transform(self, signal: ArrayLike) -> np.ndarray:
        """The graph Fourier transform."""
        return self.vectors.T @ _as_signal(signal, len(self.vectors))

    def inverse(self, spectrum: ArrayLike) -> np.ndarray:
        """The signal that has this transform."""
        return self.vectors @ _as_signal(spectrum, len(self.vectors))

    def filter(self, signal: ArrayLike, response: Response) -> np.ndarray:
        """Multiply each frequency's share of the signal by its `response`."""
        return self.inverse((self.transform(signal).T * response(self.frequencies)).T)


def fourier_basis(laplacian: "csr_array") -> FourierBasis:
    """The graph Fourier basis, by a full eigendecomposition, for at most 5,000 points."""
    if (size := laplacian.shape[0]) > _MAX_DENSE_SIZE:
        raise PcsslError(
            f"A full eigendecomposition suits up to {_MAX_DENSE_SIZE:,} points, and this graph has "
            f"{size:,}. Use the polynomial chebyshev_filter, which needs none."
        )
    frequencies, vectors = np.linalg.eigh(laplacian.toarray())
    return FourierBasis(frequencies.clip(min=0), vectors)


def ideal_filter(
    laplacian: "csr_array", signal: ArrayLike, count: int, high: bool = False
) -> np.ndarray:
    """Keep the lowest `count` frequencies, or with `high` all others. Needs `fourier_basis`."""
    require_positive(count=count)
    is_kept = (np.arange(laplacian.shape[0]) < count) != high
    return fourier_basis(laplacian).filter(signal, lambda _: is_kept)


def largest_frequency(laplacian: "csr_array") -> float:
    """The largest eigenvalue, at any size."""
    size = laplacian.shape[0]
    if not laplacian.count_nonzero():
        return 0.0
    if size < _MIN_LANCZOS_POINTS:
        return float(fourier_basis(laplacian).frequencies[-1])
    start = np.random.default_rng(0).standard_normal(size)
    return float(scipy.sparse.linalg.eigsh(laplacian, 1, which="LA", v0=start, tol=1e-5)[0][0])


def haar_filter(laplacian: "csr_array", signal: ArrayLike, high: bool = False) -> np.ndarray:
    """The Haar-like filter, with the response 1 - λ / λmax, or with `high` λ / λmax."""
    signal = _as_signal(signal, laplacian.shape[0])
    detail = laplacian @ signal / (largest_frequency(laplacian) or 1)
    return detail if high else signal - detail


def frequency_bound(laplacian: "csr_array") -> float:
    """Above 0 and at least the largest eigenvalue, by Gershgorin's circles."""
    return float(abs(laplacian).sum(axis=1).max()) or 1.0


def chebyshev_filter(
    laplacian: "csr_array", signal: ArrayLike, response: Response, order: int = 30
) -> np.ndarray:
    """Filter by a Chebyshev polynomial of `order` that approximates `response(frequencies)`."""
    require_positive(order=order)
    half = frequency_bound(laplacian) / 2
    polynomial = np.polynomial.Chebyshev.interpolate(
        lambda freq: response(freq) + 0 * freq, order, domain=[0, 2 * half]
    )
    first, second, *rest = polynomial.coef
    before = _as_signal(signal, laplacian.shape[0])
    last = laplacian @ before / half - before
    total = first * before + second * last
    for coefficient in rest:
        before, last = last, 2 * (laplacian @ last / half - last) - before
        total += coefficient * last
    return total


def regularize(laplacian: "csr_array", signal: ArrayLike, gamma: float) -> np.ndarray:
    """The Y that minimises ‖Y - signal‖² + gamma tr(YᵀLY), by conjugate gradients."""
    require_positive(gamma=gamma)
    signal = _as_signal(signal, size := laplacian.shape[0])
    system = scipy.sparse.eye_array(size, format="csr") + gamma * laplacian
    # Solving for the change makes the tolerance independent of a cloud's place.
    pulls = gamma * (laplacian @ signal).reshape(size, -1)
    changes = [scipy.sparse.linalg.cg(system, pull, rtol=1e-7)[0] for pull in pulls.T]
    return signal - np.stack(changes, axis=1).reshape(signal.shape)


def _as_signal(signal: ArrayLike, size: int) -> np.ndarray:
    values = np.asarray(signal, np.float64)
    if values.shape[:1] != (size,) or values.ndim > 2:
        raise PcsslError(
            f"A signal on this graph has shape [{size}] or [{size}, columns], not "
            f"{list(values.shape)}."
        )
    return values
