"""The marginal likelihood of whole tasks, with the shared weights summed out, and its gradient.

Tasks are independent given those weights. So with each task's rows weighed by its own covariance,
the rest is Bayesian linear regression, and the cost is linear in the number of tasks.
"""

from typing import NamedTuple

import numpy as np

from metaprox.learners.prior import process
from metaprox.learners.prior.likelihoods import Sites, Warp
from metaprox.learners.prior.process import Features, Hyper, Nystrom, Rows, Setting

_NUDGE = 1e-6


class Slab(NamedTuple):
    """Blocks of rows, each from one task: `[blocks, rows, ...]`.

    `pieces` `[blocks]` is the number of blocks that the block's task was cut into.
    """

    inputs: np.ndarray
    targets: np.ndarray
    mask: np.ndarray
    pieces: np.ndarray


class Evidence:
    """What a slab says of a process. A binary target is seen through its `sites`.

    Attributes:
        total: `[m + 1, m + 1]`: ZᵀC⁻¹Z for Z = (φ, target), added to what was `known` before the
            slab, or else to I. It holds the shared weights' posterior.
    """

    def __init__(
        self,
        hyper: Hyper,
        setting: Setting,
        slab: Slab,
        sites: Sites,
        *,
        known: np.ndarray | None = None,
        smooth: bool = True,
    ) -> None:
        self._setting, self._slab, self._sites = setting, slab, sites
        self._features = Features(hyper, setting, slab.inputs, smooth=smooth)
        self._warp, rows = process.target_warp(hyper, setting), self._features.rows
        seen = sites if setting.binary else Sites(self._warp(slab.targets), rows.noise)
        self._local = process.local_kernels(rows, rows) if smooth else ()
        own = sum(self._local[:2], rows.effects @ rows.effects.mT)
        # A task cut into k blocks counts as k tasks of k times the variance, which weigh as one.
        self._covariance = process.noisy(own * slab.pieces[:, None, None], seen.variance, slab.mask)
        self._inverse = np.linalg.inv(self._covariance)
        columns = np.concatenate([rows.shared, seen.value[..., None]], -1) * slab.mask[..., None]
        self._solved = self._inverse @ columns
        self.total = _flat(columns).T @ _flat(self._solved)
        self.total += np.eye(len(self.total)) if known is None else known

        doubt = np.linalg.inv(self.total[:-1, :-1])
        self._weights = np.append(-doubt @ self.total[:-1, -1], 1)
        moments = np.outer(self._weights, self._weights)
        moments[:-1, :-1] += doubt
        self._by_columns = (_flat(self._solved) @ moments).reshape(columns.shape)
        self._by_covariance = (self._inverse - self._by_columns @ self._solved.mT) / 2
        self._by_covariance *= slab.mask[..., None]

    def loss(self) -> float:
        """−log p(targets), less n log(2π)/2, where nothing was known before."""
        parts = self._covariance, self.total[:-1, :-1]
        volume = sum(np.linalg.slogdet(part)[1].sum() for part in parts)
        misfit = self._weights @ self.total @ self._weights - 1
        return (misfit + volume) / 2 - self._stretch(self._warp)

    def sites(self) -> Sites:
        """The sites after one more step of expectation propagation."""
        if not self._setting.binary:
            return self._sites
        solved = self._by_columns[..., -1]
        precision = 2 * np.linalg.diagonal(self._by_covariance) + solved**2
        precision = np.where(self._slab.mask, precision.clip(1e-9), 1 / self._sites.variance)
        return self._sites.refined(self._setting.signs(self._slab.targets), solved, precision)

    def gradient(self) -> Hyper:
        """Of `loss`, for whole tasks. With settled sites, it is that of their evidence."""
        rows, slope, numeric = self._features.rows, self._by_covariance, not self._setting.binary
        by_rows = Rows(
            shared=self._by_columns[..., :-1],
            effects=2 * slope @ rows.effects,
            curve=0 * rows.curve,
            drift=0 * rows.drift,
            sizes=0 * rows.sizes,
            noise=numeric * np.linalg.diagonal(slope),
        )
        if self._local:
            curve, drift, distance = self._local
            curve, drift = slope * curve, slope * drift
            by_rows = by_rows._replace(
                sizes=2 * np.stack([curve.sum(-1), drift.sum(-1)], axis=-1) / rows.sizes,
                curve=2 * _pull(-curve / 2, rows.curve, rows.curve),
                drift=2 * _pull(-drift / (4 * distance), rows.drift, rows.drift),
            )
        gradient = _through_features(self._features, Rows(*map(_flat, by_rows)))
        if numeric:
            warp, nudged, y = self._warp, _nudged(self._warp), self._slab.targets
            change = np.vdot(self._by_columns[..., -1], nudged(y) - warp(y))
            gradient["bends"][0] = (change - self._stretch(nudged) + self._stretch(warp)) / _NUDGE
        return gradient

    def _stretch(self, warp: Warp) -> float:
        """The logarithm of the warp's Jacobian."""
        real = self._slab.targets[self._slab.mask]
        return 0.0 if self._setting.binary else np.log(warp.slope(real)).sum()


def _through_features(at: Features, by: Rows) -> Hyper:
    """The chain rule from the flat `Rows` back to the hyperparameters."""
    hyper, rows, scale, relevance, width = at.hyper, at.flat, at.scale, at.relevance, at.x.shape[1]
    inputs, units = slice(1, 1 + width), slice(1 + width, at.basis.shape[1])
    # Where a is a factor of b, the derivative by log a is b times that by b.
    shared, effects = np.einsum("nm,nm->m", by.shared, rows.shared), by.effects * rows.effects
    sizes, noise = by.sizes * rows.sizes, 2 * by.noise * rows.noise
    by_log_sizes = np.column_stack([effects.sum(1) + sizes.sum(1), noise]) * (1 - at.squashed**2)
    by_effects, effects = by.effects * at.size, effects.sum(0)

    by_basis = by_effects[:, inputs.stop :] @ hyper["factors"].T
    by_basis[:, 1:] += by_log_sizes @ hyper["log_sizes"].T
    by_units = by_basis[:, units] + scale.network * by.shared[:, units]
    by_units *= (1 - at.units**2) * (2 / at.units.shape[1] ** 0.5)
    by_x = at.unit * (by_basis[:, inputs] + by_units @ hyper["network"][1:].T)
    by_x += by.shared[:, inputs] * (scale.linear * relevance.linear)
    by_x += by_effects[:, inputs] * (scale.slopes * relevance.slopes)
    by_x += by.curve * relevance.curve + by.drift * relevance.drift

    by_landmarks, by_lengths = 0 * hyper["landmarks"], np.zeros(width)
    if at.nystrom:
        by_points = _through_nystrom(at.nystrom, scale.smooth * by.shared[:, units.stop :])
        by_lengths = np.sum(by_points * at.nystrom.points, axis=0)
        by_landmarks, by_smooth = np.split(by_points * relevance.smooth, [process.LANDMARKS])
        by_x += by_smooth
    by_relevance = process.Relevance(
        linear=shared[inputs],
        slopes=effects[inputs],
        smooth=by_lengths,
        curve=np.sum(by.curve * rows.curve, axis=0),
        drift=np.sum(by.drift * rows.drift, axis=0),
    )
    by_scales = process.Scales(
        linear=shared[inputs].sum(),
        smooth=shared[units.stop :].sum(),
        network=shared[units].sum(),
        noise=noise.sum(),
        intercept=effects[0],
        slopes=effects[inputs].sum(),
        curve=sizes[:, 0].sum(),
        drift=sizes[:, 1].sum(),
    )
    # Each input has its own bend, so one nudge of them all gives every derivative.
    nudged, landmarks = _nudged(at.warp), hyper["landmarks"]
    by_bends = np.sum(by_x * (nudged(at.inputs) - at.x), axis=0)
    by_bends += np.sum(by_landmarks * (nudged(landmarks) - at.warp(landmarks)), axis=0)
    return {
        "log_scales": np.array(by_scales),
        "log_reach": -np.sum(by_relevance[2:], axis=1),
        "log_relevance": np.array(by_relevance),
        "factors": at.basis.T @ by_effects[:, inputs.stop :],
        "log_sizes": at.basis[:, 1:].T @ by_log_sizes,
        "bends": np.append(0, by_bends / _NUDGE),
        "landmarks": by_landmarks * at.warp.slope(landmarks),
        "network": at.basis[:, : inputs.stop].T @ by_units,
    }


def _through_nystrom(at: Nystrom, by_features: np.ndarray) -> np.ndarray:
    """From the features back to the points. The loss depends only on the features' products."""
    by_cross = by_features @ at.whitener
    by_matern = np.vstack([-at.whitener.T @ (at.features.T @ by_cross) / 2, by_cross])
    by_squares = by_matern * at.decay * (-5 / 6 - 5 / 6 * at.distance)
    landmarks = at.points[: len(at.whitener)]
    by_points = _pull(by_squares, at.points, landmarks)
    by_points[: len(landmarks)] += _pull(by_squares.T, landmarks, at.points)
    return by_points


def _pull(by_squares: np.ndarray, points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From the squared distances between `points` and `others` back to `points`."""
    return 2 * (by_squares.sum(-1)[..., None] * points - by_squares @ others)


def _nudged(warp: Warp) -> Warp:
    return warp._replace(bend=warp.bend + _NUDGE)


def _flat(blocks: np.ndarray) -> np.ndarray:
    return blocks.reshape(-1, *blocks.shape[2:])
