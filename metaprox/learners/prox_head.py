"""The proximal problem, solved exactly for a linear head on a meta-learned body."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from metaprox.core.groups import Groups, HeldOut
from metaprox.core.heads import unit_length
from metaprox.core.linear_systems import solve_symmetric
from metaprox.core.ridge import Ridge, mean_distance, rbf
from metaprox.core.types import Batch, Learner, Meta, Model, PyTree, Scalar
from metaprox.errors import InputError, require_choice
from metaprox.learners.embedding import PooledHead, embedding_learner
from metaprox.learners.pooled_anchor import pooled_anchor

_INITIAL_LOGIT_SCALE = 20.0


def prox_head(
    body: Model,
    *,
    prox_strength: Scalar = 1.0,
    learn_anchor: bool = False,
    fit_anchor: bool = False,
    kernel: str = "linear",
    folds: int | None = None,
    running_statistics: bool = False,
    samples: int = 1,
    pooled_weight: Scalar | None = None,
    pooled_scale: Scalar | None = None,
    pooled_channels: int | None = None,
    pooled_classes: int | None = None,
) -> Learner:
    """Fits W = argmin ½‖ΦW − Y‖² + (λ/2)‖W − W₀‖² in closed form, and learns Φ and λ through it.

    Φ is the body's features and a constant. To classify, features have unit length, Y is one-hot
    and the logits are ΦW times a learned scale. To regress, W is the posterior mean of Bayesian
    linear regression with a learned noise σ², whose posterior variance at features φ is
    σ² φᵀ(ΦᵀΦ + λI)⁻¹φ. The two samples are the mean ± its standard deviation, so that their own
    mean and variance are the posterior's.

    Args:
        body: From inputs to features.
        prox_strength: Where λ > 0 starts.
        learn_anchor: Learn W₀. Without it W₀ = 0, and any number of classes works at test time.
        fit_anchor: With `learn_anchor`, give the learner a `fit` to whole tasks of classes, which
            solves for W₀ and λ on the untrained body's features.
        kernel: `linear`, or `rbf` for the head of `metaprox.fit_classifier`, which only classifies,
            has no W₀, and is blind to how many examples each class has.
        folds: In training, cut an episode's rows into so many equal runs and predict each from the
            others, so that one pass through the body serves every row as a query. With as many
            folds as rows per class, each fold has one row of every class.
        running_statistics: Predict with the body's normalisation statistics averaged over training,
            under every protocol. A few support rows estimate them badly.
        samples: Forward passes per prediction, for a stochastic body.
        pooled_weight: In training, add so much of the loss of a linear head that classifies every
            row among all the training classes. That pre-trains the body while it is meta-trained.
        pooled_scale: That head's logits are then this times the cosine between a row's features
            and a class's vector, which shapes the features as a test will compare them.
        pooled_channels: The features are a flattened map with so many channels, and that head
            classifies each position on its own. So every position must recognise the class.
        pooled_classes: How many classes there are. Episodes say which is which by their `origin`.
    """
    require_choice("kernel", kernel, ("linear", "rbf"))
    pooled = None
    if pooled_weight is not None:
        if not pooled_classes:
            raise InputError("pooled_weight needs tasks that are drawn from one set of classes.")
        pooled = PooledHead(
            classes=pooled_classes,
            weight=pooled_weight,
            scale=pooled_scale,
            channels=pooled_channels,
        )

    def init_head(key: jax.Array, features: int, support: Batch) -> PyTree:
        if kernel == "rbf" and (learn_anchor or not support.categorical):
            raise InputError("prox_head's rbf kernel only classifies, and has no anchor to learn.")
        outputs = support.targets.shape[-1]
        head = {"log_strength": jnp.log(prox_strength) + jnp.zeros(())}
        if learn_anchor:
            head["anchor"] = jnp.zeros((features + 1, outputs))
        if support.categorical:
            return head | {"log_scale": jnp.log(_INITIAL_LOGIT_SCALE) + jnp.zeros(())}
        return head | {"log_noise": jnp.zeros(outputs)}

    def readout(head: PyTree, support: Batch, queries: jax.Array) -> jax.Array:
        if kernel == "rbf":
            scores = _rbf_scores(support, queries, jnp.exp(head["log_strength"]))
            return jnp.exp(head["log_scale"]) * scores[None]
        known = _basis(support.inputs, support) * support.mask[:, None]
        asked = _basis(queries, support)
        targets = support.targets.astype(known.dtype)
        weights, leverage = _ridge(known, asked, jnp.exp(head["log_strength"]))
        mean = weights @ targets
        if learn_anchor:
            mean += asked @ head["anchor"] - weights @ (known @ head["anchor"])
        if support.categorical:
            return jnp.exp(head["log_scale"]) * mean[None]
        std = stop_gradient(jnp.sqrt(leverage[:, None]) * jnp.exp(head["log_noise"]))
        return jnp.stack([mean - std, mean + std])

    def cross_validate(head: PyTree, rows: Batch, folds: int) -> jax.Array | None:
        if learn_anchor or kernel == "rbf" or not rows.categorical:
            return None
        basis, strength = (
            _basis(rows.inputs, rows) * rows.mask[:, None],
            jnp.exp(head["log_strength"]),
        )
        fits = _held_out_fits(basis, rows.targets.astype(basis.dtype), strength, folds)
        return jnp.exp(head["log_scale"]) * fits[None]

    def noise_loss(outputs: jax.Array, head: PyTree, query: Batch) -> Scalar:
        """The Gaussian likelihood of the queries, which trains σ and nothing else."""
        if query.categorical:
            return 0.0
        noise = jnp.exp(2 * head["log_noise"])
        variance = noise * stop_gradient(1 + outputs.var(0) / noise)
        errors = stop_gradient(outputs.mean(0) - query.targets)
        return query.mean(0.5 * jnp.mean(errors**2 / variance + jnp.log(variance), axis=-1))

    learner = embedding_learner(
        body,
        init_head,
        readout,
        samples=samples,
        folds=folds,
        cross_validate=cross_validate,
        running_statistics=running_statistics,
        pooled=pooled,
        extra_loss=noise_loss,
    )

    def fit(seed: int, groups: Groups) -> tuple[Meta, HeldOut]:
        if not (learn_anchor and groups.inputs.ndim == 2 and groups.targets.dtype == bool):
            raise InputError(
                "fit_anchor needs learn_anchor, and classes of vectors. To tune an encoder's "
                "blocks, set learner.fit_anchor=false and train.steps."
            )
        key, labels = jax.random.key(seed), groups.targets.argmax(-1)
        rows = Batch.from_labels(groups.inputs, labels, classes=groups.targets.shape[1])
        meta = learner.init(key, rows)
        features = body.apply(meta.params["body"], key, rows.inputs, train=False).value
        basis = np.asarray(_basis(features, rows), float)
        head, held_out = pooled_anchor(basis, groups, np.random.default_rng(seed))
        params = meta.params | {"head": jax.tree.map(jnp.float32, head)}
        return Meta(params=params, state=meta.state), held_out

    return dataclasses.replace(learner, fit=fit) if fit_anchor else learner


def _basis(features: jax.Array, task: Batch) -> jax.Array:
    features = unit_length(features) if task.categorical else features
    return jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)


@jax.default_matmul_precision("highest")
def _held_out_fits(
    basis: jax.Array, targets: jax.Array, strength: jax.Array, folds: int
) -> jax.Array:
    """Each fold's fit from the others, all from one inverse."""
    ridge, size = Ridge.fit(basis @ basis.T, targets, strength), len(basis) // folds
    # Slices, since a CPU takes the gradient of a gather one row at a time.
    own = [ridge.inverse[at : at + size, at : at + size] for at in range(0, len(basis), size)]
    errors = jax.vmap(solve_symmetric)(jnp.stack(own), ridge.weights.reshape(folds, size, -1))
    return targets - errors.reshape(targets.shape)


@jax.default_matmul_precision("highest")
def _rbf_scores(support: Batch, queries: jax.Array, strength: jax.Array) -> jax.Array:
    """The head of `metaprox.fit_classifier`, on features."""
    known, real = unit_length(support.inputs), support.mask.astype(float)
    spread = mean_distance(real @ known, real.sum())
    gram = rbf(known, known, spread) * real * real[:, None]
    ridge = Ridge.fit(gram, support.targets * real[:, None], strength)
    scores = rbf(unit_length(queries), known, spread) @ ridge.weights
    return ridge.evened(scores, stop_gradient(ridge.class_noise()))


def _ridge(known: jax.Array, asked: jax.Array, strength: jax.Array) -> tuple[jax.Array, jax.Array]:
    """With A = ΦᵀΦ + λI: the weights φᵀA⁻¹Φᵀ `[m, n]` on the targets, and φᵀA⁻¹φ `[m]`.

    It solves whichever is smaller, the system over features or the one over rows.
    """
    rows, features = known.shape
    # A GPU's default reduced precision would swamp a small λ.
    with jax.default_matmul_precision("highest"):
        if features < rows:
            solved = solve_symmetric(known.T @ known + strength * jnp.eye(features), asked.T).T
            weights, leverage = solved @ known.T, jnp.sum(solved * asked, axis=-1)
        else:
            kernel = asked @ known.T
            weights = solve_symmetric(known @ known.T + strength * jnp.eye(rows), kernel.T).T
            leverage = (jnp.sum(asked**2, axis=-1) - jnp.sum(weights * kernel, axis=-1)) / strength
    return weights, jnp.maximum(leverage, 0)
