"""The baseline that a statistician would fit to a grouped table."""

import dataclasses

import jax
import numpy as np

from metaprox.core.groups import Groups
from metaprox.core.types import Episode
from metaprox.evaluation.episodes import FixedEpisodes
from metaprox.evaluation.scoring import Evaluation
from metaprox.learners.learned_prior import MEMBERS
from metaprox.learners.prior import process
from metaprox.learners.prior.fitting import Fitter
from metaprox.learners.prior.frames import Frame, as_outputs, columns

_STEPS = 60


def mixed_model(train: Groups, test: FixedEpisodes) -> Evaluation:
    """A linear mixed model with a correlated random intercept and slopes; a probit for classes.

    Its variances are fitted by marginal likelihood, and each support set gives its task's effects.
    """
    frame, rng, terms = Frame.of(train), np.random.default_rng(0), MEMBERS["linear"]
    inputs, models = frame.project(train.inputs), []
    for column, target in enumerate(columns(train).T):
        groups = dataclasses.replace(train, inputs=inputs, targets=target[:, None])
        setting, start = frame.setting(column), process.initial(rng, inputs.shape[1], terms)
        fitter = Fitter(groups=groups, setting=setting, terms=terms, start=start, rng=rng)
        models.append((fitter.fit(np.arange(len(train.counts)), steps=_STEPS), setting))

    def predict(keys: jax.Array, block: Episode) -> tuple[np.ndarray, np.ndarray]:
        support, query = jax.device_get((block.support, block.query))
        known, asked = (frame.project(rows.inputs).astype(float) for rows in (support, query))
        targets = np.moveaxis(columns(support), -1, 0).astype(float)
        forecasts = [
            process.forecast(*model, process.condition(*model, known, y, support.mask), asked)
            for model, y in zip(models, targets, strict=True)
        ]
        means, variances = np.stack(forecasts, axis=-1)
        outputs = as_outputs(means, categorical=support.categorical)
        return outputs, 0 * means[..., :1] if support.categorical else variances

    return Evaluation.of(test, predict)
