"""Running a learner on fixed episodes."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from metaprox.core.losses import check_targets
from metaprox.core.types import Episode, Learner, Meta, PyTree
from metaprox.errors import InputError
from metaprox.evaluation.episodes import FixedEpisodes
from metaprox.evaluation.estimates import Estimate, estimate
from metaprox.evaluation.pooling import pool_samples, predict_distribution
from metaprox.evaluation.protocols import predict_queries
from metaprox.training.task_axis import map_over

LearnerSource = Learner | Callable[[], Learner]
_KNOWN_TO_BE_INDUCTIVE: weakref.WeakSet[LearnerSource] = weakref.WeakSet()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Predictions for the queries of fixed episodes, on the host.

    Attributes:
        outputs: `[episodes, n, d]`, log-probabilities or predicted values.
        spread: The samples' disagreement: their mutual information with the label
            `[episodes, n, 1]`, or their variance `[episodes, n, d]`.
        targets: `[episodes, n, d]`.
        mask: `[episodes, n]`.
        origin: Each episode's `Episode.origin`.
    """

    outputs: np.ndarray
    spread: np.ndarray
    targets: np.ndarray
    mask: np.ndarray
    origin: np.ndarray | None = None

    @classmethod
    def of(
        cls, episodes: FixedEpisodes, predict: Callable[[jax.Array, Episode], tuple[PyTree, PyTree]]
    ) -> "Evaluation":
        """Collects `predict(keys, block of episodes) -> (outputs, spread)`."""
        (outputs, spread), targets, mask, origin = episodes.map(
            lambda keys, block: (
                predict(keys, block),
                block.query.targets,
                block.query.mask,
                block.origin,
            )
        )
        return cls(outputs=outputs, spread=spread, targets=targets, mask=mask, origin=origin)

    @property
    def categorical(self) -> bool:
        """Whether the tasks are classification."""
        return self.targets.dtype == bool

    @property
    def metric(self) -> str:
        """`accuracy` or `mse`."""
        return "accuracy" if self.categorical else "mse"

    @property
    def scores(self) -> np.ndarray:
        """The metric of each episode."""
        check_targets(self.targets[self.mask])
        outputs = self.outputs.astype(np.float64)
        if self.categorical:
            # Ties share the credit, so that no label is favoured by its position.
            best = outputs == outputs.max(-1, keepdims=True)
            with np.errstate(invalid="ignore"):
                rows = (best & self.targets).sum(-1) / best.sum(-1)
        else:
            rows = np.square(outputs - self.targets).mean(-1)
        return rows.mean(-1, where=self.mask)

    @property
    def score(self) -> Estimate:
        """The mean over episodes, and its 95% interval."""
        return estimate(self.scores)

    def rescaled(self, scale: np.ndarray) -> "Evaluation":
        """A regression in other units: each target times its `scale` `[d]`."""
        return dataclasses.replace(
            self,
            outputs=self.outputs * scale,
            spread=self.spread * scale**2,
            targets=self.targets * scale,
        )


def evaluate(
    learner: LearnerSource,
    meta: Meta,
    episodes: FixedEpisodes,
    *,
    protocol: str = "support",
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> Evaluation:
    """Adapts on each episode's support set, always from the same `meta`, and predicts its queries.

    Args:
        learner: The method. To reuse one compilation for many float hyperparameters, pass a
            `jax.tree_util.Partial` that builds it from them.
        meta: What it learned.
        episodes: What to score it on.
        protocol: `support`, `single_query` or `transductive`.
        chunk_size: Episodes per vmap, as for `Trainer`.
        mesh: Share the episodes among its devices.

    Raises:
        InputError: Under `support`, the learner's answers depend on the other queries.
    """
    return _evaluation(learner, meta, episodes, protocol, (chunk_size, mesh), each_step=False)


def evaluate_steps(
    learner: LearnerSource,
    meta: Meta,
    episodes: FixedEpisodes,
    *,
    protocol: str = "support",
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> list[Evaluation]:
    """`evaluate` before adaptation and after each step of it, for a learner that has a `trace`."""
    whole = _evaluation(learner, meta, episodes, protocol, (chunk_size, mesh), each_step=True)
    return [
        dataclasses.replace(whole, outputs=whole.outputs[:, step], spread=whole.spread[:, step])
        for step in range(whole.outputs.shape[1])
    ]


def trace_evaluation(
    learner: LearnerSource, meta: Meta, episodes: FixedEpisodes, **options: Any
) -> None:
    """Finds the faults that `evaluate` would, without compiling. `meta` may be only shapes."""
    block = jax.eval_shape(lambda: episodes.block(0))
    settings = (options["protocol"], (options["chunk_size"], None), False)
    _predict.eval_shape(learner, meta, *settings, *block)


def _evaluation(
    learner: LearnerSource,
    meta: Meta,
    episodes: FixedEpisodes,
    protocol: str,
    layout: tuple[int | None, Mesh | None],
    *,
    each_step: bool,
) -> Evaluation:
    predict = functools.partial(_predict, learner, meta, protocol, layout, each_step)
    evaluation = Evaluation.of(episodes, predict)
    # Only this protocol shows a learner several queries at once, yet promises that it ignores that.
    if protocol == "support" and learner not in _KNOWN_TO_BE_INDUCTIVE:
        _require_inductive(predict, episodes, evaluation.outputs)
        _KNOWN_TO_BE_INDUCTIVE.add(learner)
    return evaluation


def _require_inductive(
    predict: Callable[..., PyTree], episodes: FixedEpisodes, outputs: np.ndarray
) -> None:
    """Asks the first episodes again, with copies of one query in place of half of them."""
    keys, block = episodes.block(0)
    inputs: Any = np.array(block.query.inputs)
    kept = (inputs.shape[1] + 1) // 2
    inputs[:, kept:] = inputs[:, :1]
    altered = dataclasses.replace(block, query=dataclasses.replace(block.query, inputs=inputs))
    again = np.asarray(predict(keys, altered)[0])[: len(outputs), ..., :kept, :]
    before = outputs[: len(again), ..., :kept, :]
    if not np.allclose(again, before, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise InputError(
            "This learner's answer to a query depends on the other queries, which the `support` "
            "protocol forbids. Use the `transductive` protocol, or `single_query`."
        )


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _predict(
    source: LearnerSource,
    meta: Meta,
    protocol: str,
    layout: tuple[int | None, Mesh | None],
    each_step: bool,
    keys: jax.Array,
    block: Episode,
) -> PyTree:
    def one_episode(arguments: tuple[jax.Array, Episode], source: Any, meta: Meta) -> PyTree:
        learner, (key, episode) = source if isinstance(source, Learner) else source(), arguments
        adapt_key, predict_key = jax.random.split(key)

        def predict(adapted: PyTree) -> PyTree:
            if learner.distribution:
                return predict_distribution(learner, adapted, predict_key, episode.query)
            outputs = predict_queries(learner, adapted, predict_key, episode, protocol=protocol)
            return pool_samples(learner, outputs, categorical=episode.support.categorical)

        if not each_step:
            return predict(learner.adapt(meta, adapt_key, episode.support))
        if learner.trace is None:
            raise InputError("This learner does not adapt in steps, so there are none to score.")
        return learner.trace(meta, adapt_key, episode.support, predict)

    return map_over(one_episode, (keys, block), source, meta, chunk_size=layout[0], mesh=layout[1])
