"""Calibration, fitted on validation episodes, and the metrics that check it."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from metaprox.errors import InputError
from metaprox.evaluation.scoring import Evaluation

_BINS = 15
_LEVELS = np.linspace(0, 1, 201)
_CHECKED_LEVELS = (0.5, 0.8, 0.9, 0.95)
_MOST_FOLDS = 20
_BANDS = 5
_BAND_ROWS = 40
_PRIOR_TASKS = 1
_TAIL_START = 0.9
_TAIL_DEGREES = np.geomspace(2, 5, 20)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Temperature:
    """Temperature scaling of class probabilities. It never changes which class is predicted."""

    temperature: float = 1.0

    @classmethod
    def fit(cls, validation: Evaluation) -> "Temperature":
        """The temperature with the least negative log-likelihood."""
        logits, targets = _rows(validation, "outputs", "targets")

        def loss(log_temperature: float) -> float:
            scaled = scipy.special.log_softmax(logits / np.exp(log_temperature), axis=-1)
            return -scaled[targets].mean()

        best = scipy.optimize.minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 1e-3})
        return cls(temperature=float(np.exp(best.x)))

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Calibrated log-probabilities from `outputs` `[..., classes]`."""
        return scipy.special.log_softmax(outputs.astype(np.float64) / self.temperature, axis=-1)

    def metrics(self, test: Evaluation) -> dict[str, Any]:
        """`nll`, `brier`, `ece` over 15 equal bins of confidence, and those bins: `reliability`."""
        if not test.categorical:
            return {}
        outputs, targets = _rows(test, "outputs", "targets")
        log_probabilities = self.log_probabilities(outputs)
        probabilities = np.exp(log_probabilities)
        confidence = probabilities.max(-1)
        correct = probabilities.argmax(-1) == targets.argmax(-1)
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        sizes, stated, observed = (np.bincount(bins, x) for x in (None, confidence, correct))
        return {
            "nll": float(-log_probabilities[targets].mean()),
            "brier": float(np.square(probabilities - targets).sum(-1).mean()),
            "ece": float(np.abs(stated - observed).sum() / len(bins)),
            "reliability": [
                {
                    "stated": stated[i] / sizes[i],
                    "observed": observed[i] / sizes[i],
                    "count": int(sizes[i]),
                }
                for i in np.flatnonzero(sizes)
            ],
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Intervals:
    """Prediction intervals that include noise, for each of d targets.

    The predictive variance is s² = `gain` · (the samples' variance) + `noise`. The interval at a
    level is the mean ± s times that quantile of |error| / s on validation, so its coverage does
    not rest on errors being Gaussian. Where a target is skewed, small and large predictions err
    differently, so the quantile is taken among predictions of about the same size. Above 90%, where
    validation has few errors to go by, it grows at least as a Student's t does.

    Attributes:
        gain: `[d]`.
        noise: `[d]`, a variance.
        quantiles: `[d, 201]`, at equally spaced levels from 0 to 1.
        band_centres: `[d, bands]`, the median prediction of each band, from the smallest up.
        band_quantiles: `[d, bands, 201]`, like `quantiles` within each band.
    """

    gain: list[float]
    noise: list[float]
    quantiles: list[list[float]]
    band_centres: list[list[float]] | None = None
    band_quantiles: list[list[list[float]]] | None = None

    @classmethod
    def fit(cls, validation: Evaluation, *, with_noise: bool = False) -> "Intervals":
        """Fits `gain` and `noise` by maximum likelihood, then takes the quantiles.

        A spread that comes `with_noise` is a whole predictive variance, and is only rescaled.
        Episodes of one `origin` are one task. The quantiles are widened by as much as those of the
        other tasks need to cover a task that is left out, so few tasks give wider intervals.
        """
        outputs, spread, targets = _rows(validation, "outputs", "spread", "targets")
        errors = np.abs(outputs - targets)
        fit = _fit_gain if with_noise else _fit_variance
        gain, noise = np.transpose([fit(*pair) for pair in zip(errors.T, spread.T, strict=True)])
        standardised, folds = errors / np.sqrt(gain * spread + noise), _folds(validation)
        quantiles = np.array([_quantiles(x, folds) for x in standardised.T])
        fields = {"gain": gain, "noise": noise, "quantiles": quantiles}
        if len(errors) >= _BANDS * _BAND_ROWS:
            targets_apart = zip(outputs.T, standardised.T, quantiles, strict=True)
            centres, within = zip(*(_bands(*one, folds) for one in targets_apart), strict=True)
            fields |= {"band_centres": np.array(centres), "band_quantiles": np.array(within)}
        return cls(**{name: values.tolist() for name, values in fields.items()})

    def variance(self, spread: np.ndarray) -> np.ndarray:
        """The predictive variance, from the samples' variance `[..., d]`."""
        return np.asarray(self.gain) * spread + np.asarray(self.noise)

    def half_width(
        self, spread: np.ndarray, outputs: np.ndarray | None = None, *, level: float = 0.9
    ) -> np.ndarray:
        """Half the width of the interval that should hold a fraction `level` of targets.

        Given the `outputs` `[..., d]`, that holds for small and large ones alike, and otherwise
        only over all of them. Both arrays may be NumPy's or JAX's.
        """
        if not 0 < level < 1:
            raise InputError(f"An interval's level must lie between 0 and 1, not {level}.")
        factors = np.array([_factor(quantiles, level) for quantiles in self.quantiles])
        if outputs is not None and self.band_centres and self.band_quantiles:
            xp, centres = outputs.__array_namespace__(), np.array(self.band_centres)
            within = np.array([[_factor(q, level) for q in own] for own in self.band_quantiles])
            each = [xp.interp(outputs[..., i], centres[i], own) for i, own in enumerate(within)]
            factors = xp.stack(each, axis=-1)
        return factors * self.variance(spread) ** 0.5

    def metrics(self, test: Evaluation) -> dict[str, Any]:
        """The 90% interval's `coverage` and `width`, the Gaussian `nll`, and `reliability`."""
        outputs, spread, targets = _rows(test, "outputs", "spread", "targets")
        errors, variance = np.abs(outputs - targets), self.variance(spread)

        def coverage(level: float) -> float:
            return float(np.mean(errors <= self.half_width(spread, outputs, level=level)))

        return {
            "level": 0.9,
            "coverage": coverage(0.9),
            "width": float(2 * self.half_width(spread, outputs).mean()),
            "nll": float(0.5 * np.mean(errors**2 / variance + np.log(2 * np.pi * variance))),
            "reliability": [
                {"stated": level / 10, "observed": coverage(level / 10), "count": errors.size}
                for level in range(1, 10)
            ],
        }


def calibrate(validation: Evaluation, *, with_noise: bool = False) -> Temperature | Intervals:
    """The calibration that suits the task, fitted on `validation`; see `Intervals.fit`."""
    if validation.targets.dtype.kind in "iu":  # The logits of sequences are not kept.
        return Temperature()
    if validation.categorical:
        return Temperature.fit(validation)
    return Intervals.fit(validation, with_noise=with_noise)


def least_plausible(probabilities: np.ndarray, level: float) -> np.ndarray:
    """`[n, 1]`: the least probability among the fewest classes that add up to `level`."""
    ordered = -np.sort(-probabilities)
    last = (ordered.cumsum(-1)[:, :-1] < level).sum(-1, keepdims=True)
    return np.take_along_axis(ordered, last, -1)


def restored_calibration(stored: dict[str, Any], targets: int | None) -> Temperature | Intervals:
    """From the fields of a `Temperature`, or of the `Intervals` of so many `targets`.

    Raises:
        ValueError: They are not what `fit` could have given.
    """
    bands = ("band_centres", "band_quantiles") if stored.get("band_centres") else ()
    shapes = [(targets,), (targets,), (targets, len(_LEVELS))]
    shapes += [(targets, _BANDS), (targets, _BANDS, len(_LEVELS))]
    wanted = dict(zip(("gain", "noise", "quantiles", *bands), shapes, strict=False))
    fields: dict[str, Any] = wanted if targets else {"temperature": ()}
    for name, shape in fields.items():
        values = np.array(stored.get(name), float)
        is_in_range = values > 0 if name == "temperature" else (values >= 0) | (name in bands)
        if values.shape != shape or not (np.isfinite(values) & is_in_range).all():
            raise ValueError(f"it has no valid {name}")
    return (Intervals if targets else Temperature)(**{name: stored[name] for name in fields})


def _folds(evaluation: Evaluation) -> np.ndarray:
    """The fold of each real query. All the rows of a task share one."""
    tasks = np.zeros(len(evaluation.mask), int)
    if evaluation.origin is not None:
        tasks = np.unique(evaluation.origin, axis=0, return_inverse=True)[1].ravel()
    return np.repeat(tasks % _MOST_FOLDS, evaluation.mask.sum(axis=1))


def _quantiles(errors: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The quantiles at `_LEVELS`, scaled so that by cross-validation they cover what they say."""
    quantiles, names = np.quantile(errors, _LEVELS), np.unique(folds)
    if len(names) < 2:
        return quantiles
    of_others = np.array([np.quantile(errors[folds != name], _CHECKED_LEVELS) for name in names])
    ratios = errors[:, None] / (of_others[np.searchsorted(names, folds)] + 1e-30)
    factors = [np.quantile(x, level) for x, level in zip(ratios.T, _CHECKED_LEVELS, strict=True)]
    # A task that is exact, or unlike all the others, would otherwise give any factor at all.
    widening = np.interp(_LEVELS, _CHECKED_LEVELS, np.clip(factors, 1, 10))
    return np.maximum.accumulate(quantiles * widening)


def _bands(
    outputs: np.ndarray, errors: np.ndarray, overall: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and the `_quantiles` of equally full bands of one target's `outputs`."""
    centres, within = [], []
    edges = np.quantile(outputs, np.linspace(0, 1, _BANDS + 1))
    for low, high in itertools.pairwise(edges):
        band = (low <= outputs) & (outputs <= high)
        own, tasks = _quantiles(errors[band], folds[band]), len(np.unique(folds[band]))
        # The few tasks of a band may have been lucky, so it takes many to narrow its intervals.
        trust = tasks / (tasks + _PRIOR_TASKS) if folds.any() else 1
        centres.append(np.median(outputs[band]))
        within.append(np.maximum(own, own**trust * overall ** (1 - trust)))
    return np.array(centres), np.array(within)


def _factor(quantiles: list[float], level: float) -> float:
    """The quantile at `level`. Its tail is that of the t that best meets those at 90% and 99%."""
    measured, start, far = np.interp([level, _TAIL_START, 0.99], _LEVELS, quantiles)
    if level <= _TAIL_START or not start:
        return measured
    tails = -scipy.special.stdtrit(
        _TAIL_DEGREES, (1 - np.array([[level, _TAIL_START, 0.99]]).T) / 2
    )
    tails *= start / tails[1]
    return max(measured, tails[0, np.abs(tails[2] - far).argmin()])


def _fit_gain(errors: np.ndarray, spread: np.ndarray) -> tuple[float, float]:
    return np.mean(errors**2 / (spread + 1e-30)), 1e-30


def _fit_variance(errors: np.ndarray, spread: np.ndarray) -> tuple[float, float]:
    """The (gain, noise) of greatest likelihood. Given their ratio, the scale has a closed form."""
    relative = spread / (spread.mean() or 1)

    def scale(share: float) -> float:
        return np.mean(errors**2 / (share * relative + 1 - share)) + 1e-30

    def loss(share: float) -> float:
        return np.log(scale(share)) + np.log(share * relative + 1 - share).mean()

    if not spread.any():
        return 0.0, scale(0)
    share = scipy.optimize.minimize_scalar(loss, bounds=(0, 0.999), options={"xatol": 1e-3}).x
    return scale(share) * share / spread.mean(), scale(share) * (1 - share)


def _rows(evaluation: Evaluation, *names: str) -> list[np.ndarray]:
    """The named arrays at the real queries of all episodes, with floats in double precision."""
    arrays = [getattr(evaluation, name)[evaluation.mask] for name in names]
    return [x if x.dtype == bool else x.astype(np.float64) for x in arrays]
