"""Running a learner on fixed episodes."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special
from jax.sharding import Mesh

from metaprox.core.inputs import taken
from metaprox.core.losses import check_targets, token_scores
from metaprox.core.sharing import jit
from metaprox.core.types import Batch, Episode, Learner, Meta, PyTree
from metaprox.errors import InputError
from metaprox.evaluation.episodes import BLOCK, FixedEpisodes
from metaprox.evaluation.estimates import Estimate, estimate
from metaprox.evaluation.metrics import TOKEN_LOSS, Metric
from metaprox.evaluation.pooling import pool_samples, predict_distribution
from metaprox.evaluation.protocols import predict_queries
from metaprox.training.task_axis import map_over

LearnerSource = Learner | Callable[[], Learner]
_KNOWN_TO_BE_INDUCTIVE: weakref.WeakSet[LearnerSource] = weakref.WeakSet()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Predictions for the queries of fixed episodes, on the host.

    Attributes:
        outputs: `[episodes, n, d]`, log-probabilities or predicted values. Of sequences, whose
            logits would fill the memory, only each target token's log-probability is kept.
        spread: The samples' disagreement: their mutual information with the label
            `[episodes, n, 1]`, or their variance `[episodes, n, d]`.
        targets: `[episodes, n, d]`.
        mask: `[episodes, n]`.
        origin: Each episode's `Episode.origin`.
        measure: What scored it, unless that is the accuracy or the squared error.
        measured: `[episodes, n]`, what that gave.
    """

    outputs: np.ndarray
    spread: np.ndarray
    targets: np.ndarray
    mask: np.ndarray
    origin: np.ndarray | None = None
    measure: Metric | None = None
    measured: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        episodes: FixedEpisodes,
        predict: Callable[[jax.Array, Episode], tuple[PyTree, PyTree]],
        metric: Metric | None = None,
    ) -> "Evaluation":
        """Collects `predict(keys, block of episodes) -> (outputs, spread)`."""

        def collect(keys: jax.Array, block: Episode) -> dict[str, Any]:
            nonlocal metric
            (outputs, spread), query = predict(keys, block), block.query
            metric = metric or (TOKEN_LOSS if query.sequential else None)
            measured = metric and metric.of_block(np.asarray(outputs), query)
            found = {"outputs": _kept(outputs, query), "spread": spread, "measured": measured}
            return found | {"targets": query.targets, "mask": query.mask, "origin": block.origin}

        return cls(**episodes.map(collect), measure=metric)

    def scored_by(self, metric: Metric, episodes: FixedEpisodes) -> "Evaluation":
        """These answers to `episodes`, such as a baseline's logits, under another metric."""
        outputs = scipy.special.log_softmax(self.outputs, -1) if self.categorical else self.outputs
        starts = itertools.count(0, BLOCK)

        def measure(_: jax.Array, block: Episode) -> np.ndarray:
            return metric.of_block(outputs[next(starts) :][:BLOCK], block.query)

        return dataclasses.replace(self, measure=metric, measured=episodes.map(measure))

    @property
    def categorical(self) -> bool:
        """Whether the tasks are classification."""
        return self.targets.dtype == bool

    @property
    def metric(self) -> str:
        """`accuracy`, `mse`, for sequences `nll`, or the name of one's own."""
        return self.measure.name if self.measure else "accuracy" if self.categorical else "mse"

    @property
    def higher_is_better(self) -> bool:
        """The metric's direction."""
        return self.measure.higher_is_better if self.measure else self.categorical

    @property
    def scores(self) -> np.ndarray:
        """The metric of each episode."""
        check_targets(self.targets[self.mask])
        if self.measured is not None:
            return self.measured.mean(-1, where=self.mask)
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
    metric: Metric | Callable[[jax.Array, Batch], Any] | None = None,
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
        metric: A `Metric`, or its function `(outputs, batch) -> [n]`, in place of the usual score.
        protocol: `support`, `single_query` or `transductive`.
        chunk_size: Episodes per vmap, as for `Trainer`.
        mesh: Share the episodes among its devices.

    Raises:
        InputError: Under `support`, the learner's answers depend on the other queries.
    """
    return _evaluation(
        learner, meta, episodes, metric, protocol, (chunk_size, mesh), each_step=False
    )


def evaluate_steps(
    learner: LearnerSource,
    meta: Meta,
    episodes: FixedEpisodes,
    *,
    metric: Metric | Callable[[jax.Array, Batch], Any] | None = None,
    protocol: str = "support",
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> list[Evaluation]:
    """`evaluate` before adaptation and after each step of it, for a learner that has a `trace`."""
    whole = _evaluation(
        learner, meta, episodes, metric, protocol, (chunk_size, mesh), each_step=True
    )
    stepped = {name: getattr(whole, name) for name in ("outputs", "spread", "measured")}
    steps = (taken(stepped, np.s_[:, step]) for step in range(whole.outputs.shape[1]))
    return [dataclasses.replace(whole, **arrays) for arrays in steps]


def trace_evaluation(
    learner: LearnerSource, meta: Meta, episodes: FixedEpisodes, **options: Any
) -> None:
    """Finds the faults that `evaluate` would, without compiling. `meta` may be only shapes."""
    block = jax.eval_shape(lambda: episodes.block(0))
    settings = (options["protocol"], (options["chunk_size"], None), False)
    outputs, _ = jax.eval_shape(
        lambda *x: _predict(*x[:2], *settings, *x[2:]), learner, meta, *block
    )
    if metric := options.get("metric"):
        blank = jax.tree.map(
            lambda x: np.zeros((1, *x.shape[1:]), x.dtype), (outputs, block[1].query)
        )
        with np.errstate(all="ignore"):
            metric.of_block(*blank)


def _evaluation(
    learner: LearnerSource,
    meta: Meta,
    episodes: FixedEpisodes,
    metric: Any,
    protocol: str,
    layout: tuple[int | None, Mesh | None],
    *,
    each_step: bool,
) -> Evaluation:
    predict = functools.partial(_predict, learner, meta, protocol, layout, each_step)
    evaluation = Evaluation.of(episodes, predict, Metric(metric) if callable(metric) else metric)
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
    rows = np.arange(block.query.mask.shape[1])
    kept = (len(rows) + 1) // 2
    inputs = taken(jax.device_get(block.query.inputs), np.s_[:, rows * (rows < kept)])
    altered = dataclasses.replace(block, query=dataclasses.replace(block.query, inputs=inputs))
    again = np.asarray(_kept(predict(keys, altered)[0], block.query))[: len(outputs), ..., :kept, :]
    before = outputs[: len(again), ..., :kept, :]
    if not np.allclose(again, before, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise InputError(
            "This learner's answer to a query depends on the other queries, which the `support` "
            "protocol forbids. Use the `transductive` protocol, or `single_query`."
        )


def _kept(outputs: jax.Array, queries: Batch) -> jax.Array:
    return jax.vmap(token_scores)(outputs, queries.targets) if queries.sequential else outputs


@functools.partial(jit, static_argnums=(2, 3, 4))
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
        has_logits = episode.support.categorical or episode.support.sequential

        def predict(adapted: PyTree) -> PyTree:
            if learner.distribution:
                return predict_distribution(learner, adapted, predict_key, episode.query)
            outputs = predict_queries(learner, adapted, predict_key, episode, protocol=protocol)
            return pool_samples(learner, outputs, categorical=has_logits)

        if not each_step:
            return predict(learner.adapt(meta, adapt_key, episode.support))
        if learner.trace is None:
            raise InputError("This learner does not adapt in steps, so there are none to score.")
        return learner.trace(meta, adapt_key, episode.support, predict)

    return map_over(one_episode, (keys, block), source, meta, chunk_size=layout[0], mesh=layout[1])
