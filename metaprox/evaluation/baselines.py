"""Simple predictors on raw inputs, which a meta-learner should beat on the same episodes."""

import collections
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from metaprox.core.groups import Groups
from metaprox.core.inputs import flattened
from metaprox.core.types import Batch, Episode
from metaprox.evaluation.episodes import FixedEpisodes
from metaprox.evaluation.metrics import Metric
from metaprox.evaluation.scoring import Evaluation

_RIDGE_STRENGTHS = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)
_LOGISTIC_STRENGTHS = (1.0, 0.1, 1e-2, 1e-3, 1e-4)
_MOST_POOLED_VALUES = 20_000_000


def nearest_centroid(test: FixedEpisodes) -> Evaluation:
    """Gives each query the class whose support rows have the nearest mean."""

    def predict(block: Episode) -> np.ndarray:
        known, asked = (_vectors(x) for x in (block.support, block.query))
        in_class = (block.support.targets & block.support.mask[..., None]).astype(known.dtype)
        counts = in_class.sum(1, keepdims=True)
        centroids = known.mT @ (in_class / np.maximum(counts, 1))
        logits = 2 * asked @ centroids - np.square(centroids).sum(1, keepdims=True)
        return np.where(counts > 0, logits, -np.inf)

    return _evaluate(test, predict)


def token_counts(test: FixedEpisodes, vocabulary: int, metric: Metric | None = None) -> Evaluation:
    """Gives every position each token's share of the support set, counted once more than seen."""

    def predict(keys: jax.Array, block: Episode) -> tuple[np.ndarray, np.ndarray]:
        support, asked = jax.device_get(block.support), block.query.targets.shape
        tokens = (
            x[real]
            for x, real in zip(
                support.targets, support.positions & support.mask[..., None], strict=True
            )
        )
        counts = np.array([np.bincount(own, minlength=vocabulary) + 1 for own in tokens], "f")
        logs = np.log(counts / counts.sum(-1, keepdims=True))
        return np.broadcast_to(logs[:, None, None], (*asked, vocabulary)), np.zeros((*asked, 1))

    return Evaluation.of(test, predict, metric)


def logistic_regression(validation: FixedEpisodes, test: FixedEpisodes) -> Evaluation:
    """Fits softmax regression to each support set, with the penalty that is best on `validation`.

    Inputs are flattened, and scaled to unit length.
    """

    def with_strength(episodes: FixedEpisodes, strength: float) -> Evaluation:
        return _evaluate(episodes, lambda block: _logistic(block, strength))

    best = max(_LOGISTIC_STRENGTHS, key=lambda x: with_strength(validation, x).score.mean)
    return with_strength(test, best)


def pooled_logistic(
    train: Groups, validation: FixedEpisodes, test: FixedEpisodes
) -> dict[str, Evaluation]:
    """One softmax regression on all the training rows, as it is and fine-tuned on each support set.

    Fine-tuning pulls towards the pooled weights. Both penalties are the best on `validation`.
    """
    from sklearn.linear_model import LogisticRegression

    step = 1 + len(train.inputs) * train.inputs[0].size // _MOST_POOLED_VALUES
    rows, labels = _unit_rows(train.inputs[None, ::step])[0], train.targets[::step].argmax(-1)

    def fitted(strength: float) -> Callable[[np.ndarray], np.ndarray]:
        weights, bias = (
            np.zeros((rows.shape[1], train.targets.shape[1])),
            np.full(train.targets.shape[1], -9.0),
        )
        if len(present := np.unique(labels)) > 1:
            model = LogisticRegression(C=1 / strength, max_iter=500).fit(rows, labels)
            # Of two classes, scikit-learn gives only the second's logit.
            bias[present], given = 0, present[-len(model.coef_) :]
            weights[:, given], bias[given] = model.coef_.T, model.intercept_
        return lambda inputs: _unit_rows(inputs) @ weights + bias

    def untuned(episodes: FixedEpisodes, prior: Callable[[np.ndarray], np.ndarray]) -> Evaluation:
        return _evaluate(episodes, lambda block: prior(np.asarray(block.query.inputs)))

    def tuned(episodes: FixedEpisodes, strength: float) -> Evaluation:
        return _evaluate(episodes, lambda block: _logistic(block, strength, best))

    best = max(map(fitted, (1.0, 0.1, 0.01)), key=lambda x: untuned(validation, x).score.mean)
    strength = max((10.0, 1.0, 0.1, 0.01), key=lambda x: tuned(validation, x).score.mean)
    return {"pooled": untuned(test, best), "pooled_fine_tuned": tuned(test, strength)}


def per_task_ridge(validation: FixedEpisodes, test: FixedEpisodes) -> Evaluation:
    """Fits a line to each support set alone, with the penalty that is best on `validation`."""

    def with_strength(episodes: FixedEpisodes, strength: float) -> Evaluation:
        def predict(block: Episode) -> np.ndarray:
            rows = block.support
            known, asked = (_vectors(x) for x in (rows, block.query))
            return _ridge(known, rows.targets, rows.mask, strength)(asked)

        return _evaluate(episodes, predict)

    def error(strength: float) -> float:
        evaluation = with_strength(validation, strength)
        return -evaluation.score.mean if evaluation.categorical else evaluation.score.mean

    return with_strength(test, min(_RIDGE_STRENGTHS, key=error))


def pooled(train: FixedEpisodes, test: FixedEpisodes) -> Evaluation:
    """Fits one line to the rows of all training episodes, and never looks at a support set."""
    counts: collections.Counter[bytes] = collections.Counter()

    def count(_: jax.Array, block: Episode) -> None:
        # A table's episodes repeat its rows many times, so each is kept once, with a weight.
        for rows in jax.device_get((block.support, block.query)):
            joined = np.concatenate([rows.inputs, rows.targets], -1, dtype=np.float32)[rows.mask]
            counts.update(joined.view(f"V{joined.shape[1] * 4}").ravel().tolist())

    train.map(count)
    distinct = np.frombuffer(b"".join(counts), np.float32).reshape(len(counts), -1)
    width = jax.eval_shape(lambda: train.block(0))[1].support.inputs.shape[-1]
    predict = _ridge(distinct[:, :width], distinct[:, width:], list(counts.values()), 1.0)
    return _evaluate(test, lambda block: predict(block.query.inputs))


def _ridge(
    inputs: ArrayLike, targets: ArrayLike, counts: ArrayLike, strength: float
) -> Callable[[ArrayLike], np.ndarray]:
    """Ridge regression with a free intercept on `[..., n, f]`, as a function of new inputs.

    Each row is taken `counts` `[..., n]` times.
    """
    x, y = np.asarray(inputs, np.float64), np.asarray(targets, np.float64)
    times = np.asarray(counts, np.float64)[..., None]
    x_mean, y_mean = (times.mT @ values / times.sum(-2, keepdims=True) for values in (x, y))
    left, singular, right = np.linalg.svd((x - x_mean) * times**0.5, full_matrices=False)
    shrunk = (singular / (singular**2 + strength))[..., None]
    weights = right.mT @ (shrunk * (left.mT @ ((y - y_mean) * times**0.5)))
    return lambda new: (np.asarray(new) - x_mean) @ weights + y_mean


def _vectors(rows: Batch) -> np.ndarray:
    """The inputs of a block of episodes, as floats `[episodes, n, f]`."""
    vectors = flattened(rows.inputs, 2)
    return vectors.astype(np.result_type(vectors, np.float32), copy=False)


def _unit_rows(inputs: ArrayLike) -> np.ndarray:
    """`[episodes, n, ...]` as vectors of length 1."""
    rows = np.asarray(inputs, np.float64).reshape(*np.shape(inputs)[:2], -1)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)


def _logistic(
    block: Episode, strength: float, prior: Callable[[Any], np.ndarray] | None = None
) -> np.ndarray:
    """The queries' logits under argmin Σ cross-entropy + (strength/2)‖W‖².

    W adds to the logits of the `prior`. Without one, the bias is free and an absent class is out.
    """
    from scipy.optimize import minimize

    known, asked = (_unit_rows(x.inputs) for x in (block.support, block.query))
    # W lies in the span of the support rows, which is far smaller than the vectors' space.
    span = np.linalg.qr(known.mT)[0]
    known, asked = (np.insert(x @ span, 0, 1, axis=-1) for x in (known, asked))
    real = np.asarray(block.support.mask)[..., None]
    targets = block.support.targets & real
    absent = np.where(targets.any(1, keepdims=True), 0, -np.inf)
    offset, asked_offset = (
        prior(x.inputs) if prior else absent for x in (block.support, block.query)
    )
    shape = (len(known), known.shape[-1], targets.shape[-1])
    penalty = strength * (np.arange(shape[1]) >= (0 if prior else 1))[:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        logs = scipy.special.log_softmax(known @ weights + offset, axis=-1)
        gradient = known.mT @ (real * np.exp(logs) - targets) + penalty * weights
        return np.sum(penalty * weights**2) / 2 - logs[targets].sum(), gradient.ravel()

    # The episodes' problems are independent, so the block's are solved as one.
    solved = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
    return asked @ solved.x.reshape(shape) + asked_offset


def _evaluate(episodes: FixedEpisodes, predict: Callable[[Episode], np.ndarray]) -> Evaluation:
    def with_no_spread(keys: jax.Array, block: Episode) -> tuple[np.ndarray, np.ndarray]:
        outputs = predict(jax.device_get(block))
        return outputs, np.zeros_like(outputs)

    return Evaluation.of(episodes, with_no_spread)
