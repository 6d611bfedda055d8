"""One Gaussian process for one target: a part that all tasks share, and each task's own part.

    latent(x) = φ(x)ᵀw + g(x) + noise,    w ~ N(mean, root rootᵀ),    g ~ GP(0, k)

φ has a constant, the inputs, a layer of tanh units, and a Matérn kernel's features at landmarks.
k has a random intercept, a random slope for each input, two factors that correlate those, a smooth
kernel and a rough one. Each term has a scale for each input. Inputs and target may be warped, and
the sizes of g and of the noise may vary with x.

A `prior` is a dict of `hyper`, `mean` and `root`. In NumPy, rows may have leading axes of tasks.
"""

from typing import NamedTuple

import numpy as np

from metaprox.learners.prior.backends import Array, backend_of
from metaprox.learners.prior.likelihoods import Sites, Warp

Hyper = dict[str, Array]
LANDMARKS = 40
_UNITS = 12
_FACTORS = 2
_SWEEPS = 8
_OFF = -20.0
# The squared z-scores of a task's level between which its prior gives way.
_SURPRISES = (9, 16)


class Terms(NamedTuple):
    """What a process has beyond a linear mixed model. One that has all can stand for any other."""

    smooth: bool = True
    warped: bool = True
    network: bool = True


class Scales(NamedTuple):
    """The standard deviation of each term."""

    linear: Array
    smooth: Array
    network: Array
    noise: Array
    intercept: Array
    slopes: Array
    curve: Array
    drift: Array


class Relevance(NamedTuple):
    """For each term that has them, the factors `[f]` on its inputs."""

    linear: Array
    slopes: Array
    smooth: Array
    curve: Array
    drift: Array


class Setting(NamedTuple):
    """What a process is told and does not learn.

    Attributes:
        input_range: The least and the greatest of each input, `[2, f]`.
        target_range: Likewise of the target, `[2]`.
        binary: Whether the target takes only those two values.
    """

    input_range: Array
    target_range: Array
    binary: Array

    def signs(self, targets: Array) -> Array:
        """A binary target as ±1."""
        return 2 * (targets > self.target_range.mean()).astype(targets.dtype) - 1

    def choose(self, binary: Sites, numbers: Sites) -> Sites:
        """Whichever of the two the target calls for."""
        where = backend_of(numbers.value).xp.where
        return Sites(*(where(self.binary, a, b) for a, b in zip(binary, numbers, strict=True)))


class Rows(NamedTuple):
    """What a process makes of n inputs.

    Attributes:
        shared: φ, `[n, m]`.
        effects: The features whose weights are a task's own, `[n, e]`.
        curve: The inputs in the length scales of the smooth kernel, `[n, f]`.
        drift: Likewise for the rough one.
        sizes: Those two kernels' standard deviations, `[n, 2]`.
        noise: Its variance, `[n]`.
    """

    shared: Array
    effects: Array
    curve: Array
    drift: Array
    sizes: Array
    noise: Array


class Posterior(NamedTuple):
    """A process given a support set: its `rows`, and L⁻¹ and L⁻¹r for their covariance LLᵀ."""

    rows: Rows
    whitener: Array
    whitened: Array


def initial(rng: np.random.Generator, width: int, terms: Terms, strength: Array = 1.0) -> Hyper:
    """The hyperparameters that fitting starts from and is drawn to, for `width` inputs."""
    log_scales = np.log(Scales(0.5, 0.3, 0.3, 0.4, 0.4, 0.15, 0.15, 0.15))
    log_scales += _OFF * ~np.array(Scales(1, terms.smooth, 1, 1, 1, 1, *[terms.smooth] * 2), bool)
    own = np.array(Scales(0, 0, 0, 0, 1, 1, 1, 1))
    return {
        "log_scales": log_scales - own * backend_of(strength).xp.log(strength) / 2,
        "log_reach": np.zeros(3),
        "log_relevance": np.zeros((len(Relevance._fields), width)),
        # At 0 their gradient would be 0.
        "factors": 0.03 * rng.normal(size=(1 + width + _UNITS, _FACTORS)),
        "log_sizes": np.zeros((width + _UNITS, 2)),
        "bends": np.zeros(1 + width),
        "landmarks": rng.normal(size=(LANDMARKS, width)),
        "network": terms.network * 0.7 * rng.normal(size=(1 + width, _UNITS)),
    }


def leeway(terms: Terms) -> dict[str, float]:
    """The standard deviation of each hyperparameter's Gaussian prior around `initial`."""
    free = {"log_scales": 1.5, "log_reach": 1.0, "log_relevance": 1.0, "factors": 0.4}
    free |= {"log_sizes": 0.4 * terms.warped, "bends": 1.0 * terms.warped}
    return free | {"landmarks": 0.5 * terms.network, "network": 1.0 * terms.network}


def shared_size(hyper: Hyper) -> int:
    """m, the length of φ."""
    return len(hyper["factors"]) + LANDMARKS


class Features:
    """The process at `inputs` `[..., n, f]`: its `rows`, and what their gradient needs.

    Without `smooth`, it skips the landmarks, for a process that gives them no weight.
    """

    def __init__(
        self, hyper: Hyper, setting: Setting, inputs: Array, *, smooth: bool = True
    ) -> None:
        xp, width = backend_of(inputs).xp, inputs.shape[-1]
        self.hyper, self.inputs, self.unit = hyper, inputs.reshape(-1, width), width**-0.5
        self.scale = scale = Scales(*xp.exp(hyper["log_scales"]))
        reach = xp.concatenate([xp.zeros(2), hyper["log_reach"]])[:, None]
        self.relevance = relevance = Relevance(*xp.exp(hyper["log_relevance"] - reach) * self.unit)
        self.warp = Warp(hyper["bends"][1:], *setting.input_range)
        self.x = x = self.warp(self.inputs)
        ones = xp.ones_like(x[:, :1])
        plain = xp.concatenate([ones, x * self.unit], axis=1)
        self.units = xp.tanh(plain @ hyper["network"])
        self.basis = xp.concatenate([plain, self.units * (2 / _UNITS**0.5)], axis=1)

        self.nystrom = None
        if smooth:
            landmarks = self.warp(hyper["landmarks"])
            self.nystrom = Nystrom(x * relevance.smooth, landmarks * relevance.smooth)
        shared = [
            2 * ones,
            scale.linear * relevance.linear * x,
            scale.network * self.basis[:, 1 + width :],
            scale.smooth * self.nystrom.features if self.nystrom else xp.zeros((len(x), LANDMARKS)),
        ]
        self.squashed = xp.tanh(self.basis[:, 1:] @ hyper["log_sizes"] / 2)
        self.size, noise_size = xp.exp(2 * self.squashed).T[..., None]
        effects = [
            scale.intercept * ones,
            scale.slopes * relevance.slopes * x,
            self.basis @ hyper["factors"],
        ]
        self.flat = Rows(
            shared=xp.concatenate(shared, axis=1),
            effects=self.size * xp.concatenate(effects, axis=1),
            curve=x * relevance.curve,
            drift=x * relevance.drift,
            sizes=self.size * xp.stack([scale.curve, scale.drift]),
            noise=(scale.noise * noise_size[:, 0]) ** 2,
        )
        self.rows = Rows(*(a.reshape(*inputs.shape[:-1], *a.shape[1:]) for a in self.flat))


class Nystrom:
    """`features` `[n, landmarks]` whose products approximate a Matérn 5/2 kernel."""

    def __init__(self, x: Array, landmarks: Array) -> None:
        backend = backend_of(x)
        xp, count = backend.xp, len(landmarks)
        self.points = xp.concatenate([landmarks, x])
        # Apart, so that an export can see that the whitener does not depend on x.
        parts = [xp.sqrt(5 * backend.squares(own, landmarks) + 1e-12) for own in (landmarks, x)]
        decays = [xp.exp(-r.clip(max=60)) for r in parts]  # Subnormal numbers are slow.
        self.distance, self.decay = xp.concatenate(parts), xp.concatenate(decays)
        among, across = ((1 + r * (1 + r / 3)) * e for r, e in zip(parts, decays, strict=True))
        self.whitener = backend.whitener(among + 1e-4 * xp.eye(count))
        self.features = across @ self.whitener.T


def local_kernels(first: Rows, second: Rows) -> tuple[Array, Array, Array]:
    """The smooth and the rough part of k, `[n, n']`, and the distances that the rough one uses."""
    backend = backend_of(first.noise)
    distance = backend.xp.sqrt(backend.squares(first.drift, second.drift) + 1e-12)
    curve, drift = (
        first.sizes[..., None, part]
        * second.sizes[..., None, :, part]
        * backend.xp.exp(-0.5 * exponent.clip(max=120))
        for part, exponent in enumerate([backend.squares(first.curve, second.curve), distance])
    )
    return curve, drift, distance


def kernel(first: Rows, second: Rows) -> Array:
    """k, the covariance `[n, n']` of a task's own part."""
    curve, drift, _ = local_kernels(first, second)
    return first.effects @ second.effects.mT + curve + drift


def noisy(covariance: Array, noise: Array, mask: Array) -> Array:
    """`covariance` + diag(`noise`), with the identity's rows for padding."""
    xp = backend_of(covariance).xp
    identity = xp.eye(mask.shape[-1])
    # In float32, rounding could take this much off the least eigenvalue.
    rounding = 2 * xp.finfo(covariance.dtype).eps * (4 + mask.sum(-1)[..., None])
    diagonal = noise + 1e-6 + rounding * xp.linalg.diagonal(covariance)
    pairs = mask[..., None] & mask[..., None, :]
    return xp.where(pairs, covariance + identity * diagonal[..., None], identity)


def target_warp(hyper: Hyper, setting: Setting) -> Warp:
    """The warp under which a numeric target is Gaussian."""
    return Warp(hyper["bends"][0], *setting.target_range)


def condition(prior: Hyper, setting: Setting, x: Array, y: Array, mask: Array) -> Posterior:
    """Conditions on a task's inputs `x` `[n, f]` and targets `y` `[n]`. All may be padding."""
    backend = backend_of(x)
    mean, rows = _marginal(prior, setting, x)
    covariance, signs = kernel(rows, rows), setting.signs(y)

    def whiten(covariance: Array, mean: Array, sites: Sites) -> tuple[Array, Array]:
        whitener = backend.whitener(noisy(covariance, sites.variance, mask))
        return whitener, (whitener * (mask * (sites.value - mean))[..., None, :]).sum(-1)

    def sweep(sites: Sites) -> Sites:
        whitener, whitened = whiten(backend.constant(covariance), backend.constant(mean), sites)
        return sites.refined(signs, (whitener * whitened[..., None]).sum(-2), (whitener**2).sum(-2))

    sites = backend.repeat(_SWEEPS * setting.binary.any(), sweep, Sites.first(signs))
    numbers = Sites(target_warp(prior["hyper"], setting)(y), rows.noise)
    whitener, whitened = whiten(covariance, mean, setting.choose(sites, numbers))
    return Posterior(rows, whitener * mask[..., None, :], whitened)


def forecast(prior: Hyper, setting: Setting, posterior: Posterior, x: Array) -> Sites:
    """The target's mean and variance `[n]` at `x` `[n, f]`, noise included."""
    mean, rows = _marginal(prior, setting, x)
    cross = kernel(rows, posterior.rows) @ posterior.whitener.mT
    mean += (cross * posterior.whitened[..., None, :]).sum(-1)
    variance = (rows.effects**2).sum(-1) + (rows.sizes**2).sum(-1) - (cross**2).sum(-1)
    variance, (low, high) = variance.clip(0), setting.target_range
    latent = _heeding(posterior, cross, Sites(mean, variance + rows.noise + 1e-6))
    chance = backend_of(x).cdf(mean / (1 + variance) ** 0.5).clip(1e-6, 1 - 1e-6)
    binary = Sites(low + chance * (high - low), chance * (1 - chance) * (high - low) ** 2)
    numbers = target_warp(prior["hyper"], setting).moments(*latent)
    return setting.choose(binary, Sites(*numbers))


def _heeding(posterior: Posterior, cross: Array, latent: Sites) -> Sites:
    """`latent`, where a support set lies far outside its prior and so must count for more.

    A Gaussian prior draws such a task towards the others, and stays as sure as ever. So a level
    that is 3 to 4 deviations out goes over to a flat prior, as in ordinary kriging. If the
    residuals are still too large for their χ², the variance grows with them. No other task changes.
    """
    ones, residuals = posterior.whitener.sum(-1), posterior.whitened
    precision = (ones**2).sum(-1, keepdims=True) + 1e-12
    level = (ones * residuals).sum(-1, keepdims=True) / precision
    surprise, (low, high) = level**2 * precision, _SURPRISES
    freed = ((surprise - low) / (high - low)).clip(0, 1)
    unexplained = 1 - (cross * ones[..., None, :]).sum(-1)
    rows = (posterior.whitener != 0).any(-1).sum(-1, keepdims=True).clip(1)
    usual = rows + 3 * (2 * rows) ** 0.5 + 4  # About the 99.7% point of a χ².
    excess = (residuals**2).sum(-1, keepdims=True) - freed * surprise - usual
    variance = latent.variance + freed * unexplained**2 / precision
    scale = 1 + excess.clip(0) / rows
    return Sites(latent.value + freed * unexplained * level, scale * variance)


def _marginal(prior: Hyper, setting: Setting, x: Array) -> tuple[Array, Rows]:
    """The latent's mean, and rows whose effects include the doubt about the shared weights."""
    rows = Features(prior["hyper"], setting, x).rows
    effects = backend_of(x).xp.concatenate([rows.effects, rows.shared @ prior["root"]], axis=-1)
    return rows.shared @ prior["mean"], rows._replace(effects=effects)
