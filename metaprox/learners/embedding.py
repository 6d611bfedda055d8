"""What all methods that fit a head on a fixed body's features share."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from metaprox.core import Batch, Episode, Learner, Meta, Model, Output
from metaprox.core.heads import apply_head, feature_count, pooled_rows, unit_length, zero_head
from metaprox.core.inputs import joined, row_count, taken
from metaprox.core.objectives import apply_in_context, penalty_on, rows_from
from metaprox.core.types import MetaLossResult, PyTree, Scalar
from metaprox.errors import InputError
from metaprox.learners.running_statistics import averaged
from metaprox.learners.stepwise import Adapted

OF_SUPPORT = "of_support"
"""Names values that share a pass with the queries but do not depend on them, for an export."""
InitHead = Callable[[jax.Array, int, Batch], PyTree]
Readout = Callable[[PyTree, Batch, jax.Array], jax.Array]
CrossValidate = Callable[[PyTree, Batch, int], jax.Array | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PooledHead:
    """A head that classifies every row of training among all the training `classes`.

    Its loss counts by `weight`. It is linear or, with a `scale`, gives cosines times that. If
    the features are a flattened map of so many `channels`, it classifies each position on its own.
    """

    classes: int
    weight: Scalar
    scale: Scalar | None = None
    channels: int | None = None

    def init(self, key: jax.Array, features: int) -> PyTree:
        """Its parameters."""
        channels = features if self.channels is None else self.channels
        if channels < 1 or features % channels:
            raise InputError(f"{features} features are not a map of pooled_channels={channels}.")
        shape = channels, self.classes
        if self.scale is None:
            return zero_head(*shape)
        return {"kernel": jax.nn.initializers.lecun_normal()(key, shape)}

    def logits(self, head: PyTree, features: jax.Array) -> jax.Array:
        """From `[n, f]` to `[positions, n, classes]`."""
        features = features.reshape(len(features), -1, len(head["kernel"])).swapaxes(0, 1)
        if self.scale is None:
            return apply_head(head, features)
        return self.scale * unit_length(features) @ unit_length(head["kernel"].T).T


def embed(
    body: Model,
    params: PyTree,
    key: jax.Array,
    support: Batch,
    inputs: PyTree,
    *,
    train: bool,
    context: Batch | None = None,
) -> tuple[Batch, Output]:
    """One pass over a task: the support set as features, and the body's output for `inputs`."""
    rows = joined(support.inputs, inputs)
    if context is None:
        marked = jnp.concatenate([support.mask, jnp.zeros(row_count(inputs), bool)])
        output = body.apply(params, key, rows, train=train, context=marked)
    else:
        output = apply_in_context(body, params, key, rows, context, train=train)
    known = len(support.mask)
    return dataclasses.replace(support, inputs=output.value[:known]), rows_from(output, known)


def embedding_learner(
    body: Model,
    init_head: InitHead,
    readout: Readout,
    *,
    samples: int,
    folds: int | None = None,
    cross_validate: CrossValidate | None = None,
    running_statistics: bool = False,
    semi_supervised: bool = False,
    pooled: PooledHead | None = None,
    extra_loss: Callable[[jax.Array, PyTree, Batch], Scalar] = lambda *_: 0.0,
) -> Learner:
    """A learner with `Meta.params = {"body", "head"}` that adapts in closed form.

    Args:
        body: Maps inputs to features `[n, f]`.
        init_head: `(key, f, support) -> head`.
        readout: `(head, support as features, query features) -> [samples, n, d]`.
        samples: Forward passes per prediction, each with its own fit, for a stochastic body.
        folds: Train by cross-validation over all of an episode's rows, not on its queries alone.
        cross_validate: `(head, rows as features, folds) -> [samples, n, d]`, if there is a quicker
            way than `readout` on each fold; or `None` for rows that it does not suit.
        running_statistics: Keep an average of the body's statistics in `Meta.state`, to predict by.
        semi_supervised: Unlabelled rows join the support set, as real rows of no class.
        pooled: Adds a second loss, whose parameters are `Meta.params["pooled"]`.
        extra_loss: `(outputs, head, query) -> scalar`, added to the loss of the samples' mean.
    """

    def init(key: jax.Array, support: Batch) -> Meta:
        if support.sequential:
            raise InputError(
                "prox_head, protonets and matching_nets give a row one answer, and these targets "
                "are sequences. Use a method that takes steps, such as minibatch_prox or anil."
            )
        body_key, head_key = jax.random.split(key)
        params = body.init(body_key, support.inputs)
        width = feature_count(body, params, support.inputs)
        heads = {"head": init_head(head_key, width, support)}
        if pooled:
            heads["pooled"] = pooled.init(jax.random.fold_in(head_key, 1), width)
        state = ()
        if running_statistics:
            first = body.apply(params, key, support.inputs, train=True, context=support.mask)
            state = first.statistics
        return Meta(params={"body": params} | heads, state=state)

    def adapt(meta: Meta, key: jax.Array, support: Batch) -> Adapted:
        # The fit waits for `predict`, where support and queries meet the same draw of the body.
        return Adapted(meta.params | {"statistics": meta.state}, support)

    def predict(
        adapted: Adapted, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        params, support = adapted
        fixed, weights = body.normalized_by(params["statistics"]), params["body"]

        def one_pass(key: jax.Array) -> jax.Array:
            known, asked = embed(fixed, weights, key, support, inputs, train=False, context=context)
            if context is None:
                known = dataclasses.replace(known, inputs=checkpoint_name(known.inputs, OF_SUPPORT))
            return readout(params["head"], known, asked.value)

        return jax.lax.collapse(jax.vmap(one_pass)(jax.random.split(key, samples)), 0, 2)

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        head, weights, query = meta.params["head"], meta.params["body"], episode.query
        support = episode.support
        if semi_supervised and episode.unlabelled:
            support = support.join(episode.unlabelled)
        if folds:
            rows = support.join(query)
            query, output = embed(
                body, weights, key, rows, taken(rows.inputs, slice(0)), train=True
            )
            outputs, penalty = (
                _cross_validate(readout, cross_validate, head, query, folds),
                output.penalty,
            )
            features = query.inputs
        else:
            known, output = embed(body, weights, key, support, query.inputs, train=True)
            outputs, penalty = readout(head, known, output.value), penalty_on(output, query)
            features = jnp.concatenate([known.inputs, output.value])
        if pooled:
            rows = pooled_rows(episode, pooled.classes)
            logits = pooled.logits(meta.params["pooled"], features)
            losses = jax.vmap(lambda part: body.row_losses(part, rows))(logits)
            penalty += pooled.weight * rows.mean(losses.mean(0))
        state = meta.state
        if running_statistics:
            state = averaged(state, output.statistics)
        loss = query.mean(body.row_losses(outputs.mean(0), query))
        total = loss + penalty + extra_loss(outputs, head, query)
        return total, (state, {"query_loss": loss})

    def refine(adapted: Adapted, key: jax.Array, unlabelled: Batch) -> Adapted:
        return Adapted(adapted.params, adapted.support.join(unlabelled))

    def features(meta: Meta, key: jax.Array, support: Batch, inputs: jax.Array) -> jax.Array:
        fixed = body.normalized_by(meta.state)
        return apply_in_context(fixed, meta.params["body"], key, inputs, support, train=False).value

    learner = Learner(
        init=init, adapt=adapt, predict=predict, meta_loss=meta_loss, features=features
    )
    return dataclasses.replace(learner, refine=refine) if semi_supervised else learner


def _cross_validate(
    readout: Readout, shortcut: CrossValidate | None, head: PyTree, rows: Batch, folds: int
) -> jax.Array:
    """The outputs `[samples, n, d]` for each of n embedded `rows`, fitted on the other folds."""
    count = len(rows.mask)
    if folds < 2 or count % folds:
        raise InputError(
            f"An episode's {count} support and query rows do not make {folds} equal folds. "
            "Use 2 or more, and a divisor of shots plus queries."
        )

    if shortcut and (outputs := shortcut(head, rows, folds)) is not None:
        return outputs
    size = count // folds

    def others(values: jax.Array) -> jax.Array:
        # Slices, since a CPU takes the gradient of a gather one row at a time.
        twice = jnp.concatenate([values, values])
        return jnp.stack([twice[start + size : start + count] for start in range(0, count, size)])

    asked = rows.inputs.reshape(folds, size, -1)
    outputs = jax.vmap(readout, (None, 0, 0), 1)(head, jax.tree.map(others, rows), asked)
    return jax.lax.collapse(outputs, 1, 3)


def allow_for_absent_classes(logits: jax.Array, support: Batch) -> jax.Array:
    """Log-probabilities `[n, classes]` that leave room for classes that the support set lacks.

    A table's support rows are drawn regardless of class. Each class without one gets the
    probability 1 / (rows + classes) of Laplace's rule, and the others share the rest by `logits`.
    """
    present = jnp.any(support.targets & support.mask[:, None], axis=0)
    unseen = 1 / (support.mask.sum() + len(present))
    shared = jax.nn.log_softmax(jnp.where(present, logits, -1e30))
    return jnp.where(present, shared + jnp.log1p(-unseen * jnp.sum(~present)), jnp.log(unseen))


def require_labels(method: str, support: Batch) -> None:
    """Refuses a regression task."""
    if not support.categorical:
        raise InputError(f"{method} compares classes, so it cannot regress. Try prox_head.")
