"""The prior W₀ and the strength λ of `prox_head`, solved from whole tasks with the same labels."""

import itertools

import numpy as np
import scipy.special

from metaprox.core.groups import Groups, HeldOut
from metaprox.learners.prior.stacking import Folds

_FOLDS = 5
# At the largest penalty W₀ is 0, so each task is alone. At the largest λ, one model serves all.
_PENALTIES = (0.1, 1.0, 3.0, 10.0, 1e9)
_STRENGTHS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 1e4)
_SCALES = np.geomspace(1, 64, 7)


def pooled_anchor(
    basis: np.ndarray, groups: Groups, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], HeldOut]:
    """The head whose W₀ is a ridge regression on all rows, and its cross-validated predictions.

    That regression's penalty, λ and the logits' scale have the least log loss on held-out tasks.

    Args:
        basis: Φ, `[rows, features]`.
        groups: The tasks of those rows, with one-hot targets.
        rng: Deals the folds and their episodes.
    """
    folds, shots, targets = Folds.deal(groups, rng, _FOLDS), groups.shots, groups.targets + 0.0
    owners = np.repeat(np.arange(len(groups.counts)), groups.counts)

    def anchor(tasks: np.ndarray, penalty: float) -> np.ndarray:
        x, y = (values[np.isin(owners, tasks)] for values in (basis, targets))
        return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)

    real = folds.rows >= 0
    x, y = (values[folds.rows] * real[..., None] for values in (basis, targets))
    kernel, asked = x @ x[..., :shots, :].mT, real[..., shots:]
    priors = {
        penalty: x @ np.stack([anchor(tasks, penalty) for tasks in folds.fitted])[:, None]
        for penalty in _PENALTIES
    }

    def logs(penalty: float, strength: float, scale: float) -> np.ndarray:
        gram = kernel[..., :shots, :] + strength * np.eye(shots)
        change = kernel @ np.linalg.solve(gram, (y - priors[penalty])[..., :shots, :])
        return scipy.special.log_softmax(scale * (priors[penalty] + change)[..., shots:, :], -1)

    choices = itertools.product(_PENALTIES, _STRENGTHS, _SCALES)
    best = max(choices, key=lambda choice: np.sum(logs(*choice) * y[..., shots:, :]))
    outputs = logs(*best).reshape(-1, *y[0, 0, shots:].shape)
    head = {"anchor": anchor(owners, best[0]), "log_strength": np.log(best[1])}
    return head | {"log_scale": np.log(best[2])}, HeldOut(
        outputs=outputs,
        spread=0 * outputs[..., :1],
        targets=y[..., shots:, :].reshape(outputs.shape) > 0,
        mask=asked.reshape(outputs.shape[:2]),
        origin=folds.tasks.reshape(-1, 1),
    )
