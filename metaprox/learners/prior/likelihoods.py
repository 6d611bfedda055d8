"""From a Gaussian latent value to a target: through a warp for numbers, or a probit for yes/no."""

import math
from typing import NamedTuple

import numpy as np

from metaprox.learners.prior.backends import Array, backend_of

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
_DAMPING = 0.7


class Warp(NamedTuple):
    """x ↦ log(1 + κx)/κ from `low` ≤ 0 to `high` ≥ 0, and its tangents beyond them.

    A `bend` of 0 is the identity. A large one is the logarithm of the distance from a point just
    below `low`, and a negative one mirrors that at `high`.
    """

    bend: Array
    low: Array
    high: Array

    @property
    def curvature(self) -> Array:
        """κ, kept off the 0 that it divides."""
        xp = backend_of(self.bend).xp
        room = xp.maximum(xp.where(self.bend < 0, self.high, -self.low), 0.05)
        curvature = 0.99 * xp.tanh(self.bend) / room
        return xp.where(curvature == 0, 1e-12, curvature)

    def slope(self, x: Array) -> Array:
        """The derivative at `x`."""
        return 1 / (1 + self.curvature * x.clip(self.low, self.high))

    def __call__(self, x: Array) -> Array:
        """The warped `x`."""
        inside, curvature = x.clip(self.low, self.high), self.curvature
        scaled = curvature * inside
        return backend_of(scaled).xp.log1p(scaled) / curvature + (x - inside) / (1 + scaled)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and variance of an x whose warp is Gaussian, by quadrature."""
        warped = mean[..., None] + variance[..., None] ** 0.5 * _NODES
        inside = warped.clip(self(self.low), self(self.high))
        x = backend_of(mean).xp.expm1(self.curvature * inside) / self.curvature
        x += (warped - inside) * (1 + self.curvature * x)
        mean = x @ _NODE_WEIGHTS
        return mean, (x - mean[..., None]) ** 2 @ _NODE_WEIGHTS


class Sites(NamedTuple):
    """Gaussian observations of the latent. Expectation propagation makes them for yes and no."""

    value: Array
    variance: Array

    @classmethod
    def first(cls, signs: Array) -> "Sites":
        """A start for answers `signs` of ±1: about what they come to where nothing is known."""
        return cls(1.5 * signs, 0 * signs + 2)

    def refined(self, signs: Array, solved: Array, precision: Array) -> "Sites":
        """One damped update of all sites under P(yes) = Φ(latent).

        With C the covariance of the sites' values and r their residuals, `solved` is C⁻¹r and
        `precision` the diagonal of C⁻¹. These give each latent's distribution without its own site.
        """
        backend = backend_of(solved)
        mean = self.value - solved / precision
        variance = (1 / precision - self.variance).clip(0)
        scale = (1 + variance) ** 0.5
        # A site that is further on the right side would have more variance than float32 can carry.
        z = (signs * mean / scale).clip(-8, 3.5)
        ratio = backend.xp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) / backend.cdf(z)
        new = _DAMPING / (scale**2 / (ratio * (z + ratio)) - variance).clip(1)
        old = (1 - _DAMPING) / self.variance
        value = mean + signs * scale / (z + ratio)
        return Sites((old * self.value + new * value) / (old + new), 1 / (old + new))
