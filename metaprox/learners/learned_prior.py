"""The proximal head as a random-effects model, with its whole prior learned."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.core.groups import Groups, HeldOut
from metaprox.core.inputs import require_array
from metaprox.core.losses import row_loss
from metaprox.core.types import Batch, Episode, Learner, Meta, MetaLossResult, PyTree, Scalar
from metaprox.errors import InputError, require_choice
from metaprox.learners.prior import process
from metaprox.learners.prior.backends import backend_of
from metaprox.learners.prior.frames import MAX_OUTPUTS, Frame, as_outputs, columns
from metaprox.learners.prior.process import Setting, Terms
from metaprox.learners.prior.stacking import Folds, fit_stack, mixture

MEMBERS = {
    "linear": Terms(smooth=False, warped=False, network=False),
    "smooth": Terms(warped=False, network=False),
    "warped": Terms(network=False),
    "network": Terms(),
}
_EXACT_ROWS = 1024


def learned_prior(
    *,
    prox_strength: Scalar = 1.0,
    members: Sequence[str] = tuple(MEMBERS),
    folds: int = 3,
    fit_steps: int = 45,
) -> Learner:
    """A mixture of Gaussian processes over tasks, each with a shared part and a task's own part.

    In `prox_head` the anchor is a fixed effect and λ the precision of the random ones. Here each
    term and each input has its own precision, the anchor has a posterior, and adapting is Bayes'
    rule: exact for numbers, and by expectation propagation under a probit for yes or no. Classes
    are each told from the rest, so a support set may bring more than training had.

    `fit` learns the prior from whole tasks by marginal likelihood, weighs the members by
    cross-validation over tasks, and refits them on all. `meta_loss`, for endless tasks, is the
    queries' negative log-likelihood. Inputs are vectors of about unit scale; `fit` projects more
    than 64 numbers on their principal components.

    Args:
        prox_strength: The relative precision at which a task's own terms start.
        members: Any of `linear`, a linear mixed model; `smooth`, which adds kernels; `warped`,
            which also bends the inputs and the target, and lets variances depend on the inputs;
            and `network`, which also has a layer of learned features in its mean and covariance.
        folds: Of the cross-validation. The mixture has a process for each member and fold.
        fit_steps: Gradient steps of `fit` for each of those, and a third as many to refit it.
    """
    for name in members or ["none"]:
        require_choice("Each of learner.members", name, MEMBERS)
    terms = [MEMBERS[name] for name in members for _ in range(folds)]

    def untrained(width: int, terms: Sequence[Terms], xp: PyTree = jnp) -> PyTree:
        rng = np.random.default_rng(0)
        hypers = [process.initial(rng, width, one, prox_strength) for one in terms]
        size = process.shared_size(hypers[0])
        priors = [{"hyper": one, "mean": np.zeros(size), "root": np.eye(size)} for one in hypers]
        return {"priors": _stacked(priors, xp), "weights": xp.full(len(terms), 1 / len(terms))}

    def init(key: jax.Array, support: Batch) -> Meta:
        _check(support)
        frame = jax.tree.map(jnp.asarray, Frame.assumed(support))
        params = untrained(frame.projection.shape[1], terms)
        return Meta(params=_repeated(params, len(frame.binary)), state=frame)

    def for_outputs(meta: Meta, support: Batch) -> tuple[PyTree, jax.Array, jax.Array]:
        """The parameters, `target_range` and `binary` of each of the support's outputs."""
        params, outputs, xp = meta.params, support.targets.shape[-1], backend_of(meta).xp
        if not support.categorical:
            return params, meta.state.target_range, meta.state.binary
        if len(params["weights"]) == 1:  # Of two classes, the first is the second's mirror image.
            params = jax.tree.map(lambda x: x.repeat(2, axis=0), params)
            params["priors"]["mean"] *= xp.array([-1, 1])[:, None, None]
        if (new := outputs - len(params["weights"])) > 0:
            fresh = untrained(meta.state.projection.shape[1], [MEMBERS["smooth"]] * len(terms), xp)
            # A new class is rare unless the task shows otherwise, and may be anywhere.
            fresh["priors"]["mean"] -= np.arange(fresh["priors"]["mean"].shape[1]) == 0
            fresh["priors"]["hyper"]["log_scales"] += 1.5
            params = jax.tree.map(lambda *x: xp.concatenate(x), params, _repeated(fresh, new))
        params = jax.tree.map(lambda x: x[:outputs], params)
        return params, xp.tile(xp.array([0.0, 1]), (outputs, 1)), xp.ones(outputs)

    @jax.default_matmul_precision("highest")
    def adapt(meta: Meta, key: jax.Array, support: Batch) -> PyTree:
        backend = backend_of((meta, key, support))
        meta = jax.tree.map(lambda x: backend.xp.asarray(x, float), meta)
        # A large support set is dealt into pieces, whose predictions are averaged.
        pieces, axis = -(-support.mask.shape[-1] // _EXACT_ROWS), support.mask.ndim - 1
        rows = meta.state.project(support.inputs), support.targets, support.mask
        x, y, mask = (_dealt(backend.xp.asarray(part), pieces, axis) for part in rows)

        def one_output(output: PyTree) -> PyTree:
            (params, target_range, binary), y = output
            # Numbers that had two values in training are numbers again once a task has a third.
            is_an_end = (abs(y[..., None] - target_range) < 1e-3).any(-1)
            binary = (binary > 0.5) & (is_an_end | ~mask).all((0, -1))[..., None]
            setting = Setting(meta.state.input_range, target_range, binary)

            def one_piece(rows: PyTree) -> PyTree:
                priors = params["priors"]
                return backend.together(lambda one: process.condition(one, setting, *rows), priors)

            return params, setting, backend.each(one_piece, (x, y, mask))

        outputs = for_outputs(meta, support), backend.xp.moveaxis(y, -1, 0).astype(x.dtype)
        # An empty array carries the targets' type.
        return meta.state, backend.each(one_output, outputs), support.targets[:0]

    @jax.default_matmul_precision("highest")
    def distribution(adapted: PyTree, key: jax.Array, inputs: jax.Array) -> PyTree:
        backend = backend_of((adapted, key, inputs))
        xp, (frame, outputs, no_targets) = backend.xp, jax.tree.map(backend.xp.asarray, adapted)
        x, categorical = frame.project(inputs), no_targets.dtype == bool

        def one_output(output: PyTree) -> PyTree:
            params, setting, posteriors = output

            def forecast(pair: PyTree) -> PyTree:
                return process.forecast(pair[0], setting, pair[1], x)

            means, variances = backend.each(
                lambda piece: backend.together(forecast, (params["priors"], piece)), posteriors
            )
            weights = xp.tile(backend.constant(params["weights"]), len(means)) / len(means)
            means, variances = (part.reshape(len(weights), -1, 1) for part in (means, variances))
            mean, spread = mixture(weights, means, variances)
            if categorical:
                spread = (weights[:, None, None] * means * xp.log(means / mean)).sum(0)
            return mean.reshape(x.shape[:-1]), spread.reshape(x.shape[:-1])

        mean, spread = (xp.moveaxis(part, 0, -1) for part in backend.each(one_output, outputs))
        if not categorical:
            return mean, spread
        return xp.log(mean / mean.sum(-1, keepdims=True)), spread.sum(-1, keepdims=True).clip(0)

    def predict(
        adapted: PyTree, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        return distribution(adapted, key, inputs)[0][None]

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        query = episode.query
        outputs, variance = distribution(adapt(meta, key, episode.support), key, query.inputs)
        loss = error = query.mean(row_loss(query.restrict(outputs), query.targets))
        if not query.categorical:
            surprise = (outputs - query.targets) ** 2 / variance + jnp.log(variance)
            loss = query.mean(surprise.mean(-1) / 2)
        return loss, (meta.state, {"query_loss": error})

    def fit(seed: int, groups: Groups) -> tuple[Meta, HeldOut]:
        _check(groups)
        rng, frame, stacks = np.random.default_rng(seed), Frame.of(groups), []
        x, dealt = frame.project(groups.inputs), Folds.deal(groups, rng, folds)
        for column, target in enumerate(columns(groups).T):
            starts = [(one, process.initial(rng, x.shape[1], one, prox_strength)) for one in terms]
            alone = dataclasses.replace(groups, inputs=x, targets=target[:, None])
            setting = frame.setting(column)
            stacks.append(fit_stack(alone, setting, dealt, starts, steps=fit_steps, rng=rng))
        params = [{"priors": _stacked(one.priors, np), "weights": one.weights} for one in stacks]
        mean, variance = np.stack([(one.mean, one.variance) for one in stacks], axis=-1)
        rows = dealt.rows[..., groups.shots :].reshape(mean.shape[:2])
        categorical = groups.targets.dtype == bool
        held_out = HeldOut(
            outputs=as_outputs(mean, categorical=categorical),
            spread=0 * variance[..., :1] if categorical else variance,
            targets=groups.targets[rows],
            mask=rows >= 0,
            origin=dealt.tasks.reshape(-1, 1),
        )
        return Meta(params=_stacked(params, np), state=frame), held_out

    return Learner(
        init=init,
        adapt=adapt,
        predict=predict,
        meta_loss=meta_loss,
        distribution=distribution,
        fit=fit,
        on_host=True,
    )


def _check(rows: Batch | Groups) -> None:
    require_array(rows.inputs, "learned_prior")
    if rows.targets.dtype.kind in "iu":
        raise InputError("learned_prior gives a row one answer, and these targets are sequences.")
    if rows.inputs.ndim != 2:
        raise InputError("learned_prior takes vectors, such as a table's rows, and not images.")
    if (outputs := rows.targets.shape[1]) > MAX_OUTPUTS:
        raise InputError(
            f"learned_prior fits each class or target in turn, so it takes up to {MAX_OUTPUTS}, "
            f"not {outputs:,}. Use prox_head."
        )


def _dealt(rows: PyTree, pieces: int, axis: int) -> PyTree:
    """The rows on `axis` in turns, to a new first axis, so that padding is shared evenly."""
    before, (count, *after), xp = rows.shape[:axis], rows.shape[axis:], backend_of(rows).xp
    rows = xp.pad(rows, [(0, -count % pieces * (i == axis)) for i in range(rows.ndim)])
    return xp.moveaxis(rows.reshape(*before, -1, pieces, *after), axis + 1, 0)


def _repeated(tree: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda x: backend_of(x).xp.broadcast_to(x, (count, *x.shape)), tree)


def _stacked(trees: Sequence[PyTree], xp: PyTree) -> PyTree:
    return jax.tree.map(lambda *leaves: xp.asarray(leaves, dtype=np.float32), *trees)
