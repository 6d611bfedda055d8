"""LoRA (Hu et al., 2022) for any model: what adapts is a change of low rank to fixed weights."""

import dataclasses
import functools
import logging
import math
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding

from metaprox import layers
from metaprox.core.paths import by_path, with_leaves
from metaprox.core.sharing import shared
from metaprox.core.types import Model, Output, PyTree, Scalar
from metaprox.errors import InputError, list_some


def lora(
    model: Model, params: PyTree, *, rank: int | None = 4, match: str = "", scale: Scalar = 1.0
) -> Model:
    """`model` with the weights W + scale · AB, as a model whose parameters are the factors.

    For W `[..., f]`, A is `[..., rank]` and random, and B is `[rank, f]` and starts at 0. They lie
    at W's path, as `a` and `b`. W is a `metaprox.jit` argument that all tasks share, so it is never
    averaged or checkpointed, and keeps its sharding. A matrix product, a convolution or a lookup
    takes W and the factors apart, as xW + (xA)B. Any other use needs their sum, and logs that.

    Args:
        model: Any model.
        params: Its weights, which stay as they are.
        rank: `None` adapts each matched array in full, as W + scale · Δ with Δ at its path.
        match: A regular expression. Arrays whose path contains a match adapt, if they have two or
            more axes. By default all of those do.
        scale: Under Adam, it acts as a factor on the learning rate.
    """
    if not isinstance(model, Model):
        raise InputError("lora takes a Model. Wrap a module in models.from_linen or from_nnx.")
    base = {path: _freely_sharded(x) for path, x in by_path(params).items()}
    structure: Any = jax.tree.structure(params)
    if rank is not None and rank < 1:
        raise InputError(f"lora's rank must be at least 1, not {rank}.")
    able = [path for path, x in base.items() if x.ndim > 1 or rank is None]
    try:
        adapted = {path for path in able if re.search(match, path)}
    except re.error as error:
        raise InputError(f"lora's match={match!r} is not a regular expression: {error}.") from None
    if not adapted:
        raise InputError(f"lora's match={match!r} matches none of: {list_some(able, limit=12)}.")

    def init(key: jax.Array, inputs: PyTree) -> PyTree:
        def start(index: int, weight: jax.Array) -> PyTree:
            if rank is None:
                return jnp.zeros(weight.shape)
            *leading, last = weight.shape
            a = jax.random.normal(jax.random.fold_in(key, index), (*leading, rank))
            return {"a": a / math.prod(leading) ** 0.5, "b": jnp.zeros((rank, last))}

        shared(base)  # So that a run can tell which weights it was trained on.
        each = enumerate(base.items())
        return with_leaves(params, [start(i, x) if p in adapted else None for i, (p, x) in each])

    def apply(params: PyTree, key: jax.Array, inputs: PyTree, **mode: Any) -> Output:
        def forward(weights: list[jax.Array]) -> Output:
            return model.apply(structure.unflatten(weights), key, inputs, **mode)

        def changed(path: str, weight: Any, own: PyTree) -> Any:
            if own is None or rank is None:
                return weight if own is None else (weight + scale * own).astype(weight.dtype)
            return _Sum(path, weight, own["a"], scale * own["b"])

        weights = list(map(jnp.asarray, shared(list(base.values()))))
        own = structure.flatten_up_to(params)
        values = list(map(changed, base, weights, own))
        if rank is None:
            return forward(values)
        program, shapes = jax.make_jaxpr(forward, return_shape=True)(weights)
        return with_leaves(shapes, list(map(_whole, _run(program, *values))))

    if model.objective:
        raise InputError("lora wraps a model's `apply`, and cannot reach into its own `objective`.")
    return dataclasses.replace(model, init=init, apply=apply)


def _freely_sharded(weight: Any) -> Any:
    """The same shards, on a mesh whose axes need not be named in every operation's types."""
    if not isinstance(sharding := getattr(weight, "sharding", None), NamedSharding):
        return weight
    mesh: Any = sharding.mesh
    if not mesh.explicit_axes:
        return weight
    return jax.device_put(weight, NamedSharding(Mesh(mesh.devices, mesh.axis_names), sharding.spec))


class _Sum(NamedTuple):
    """`weight` + `a` @ `b`, not yet added up."""

    path: str
    weight: jax.Array
    a: jax.Array
    b: jax.Array


def _run(program: ClosedJaxpr, *arguments: Any) -> list[Any]:
    """Evaluates a traced program on arrays and `_Sum`s."""
    jaxpr = program.jaxpr
    values = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *arguments], strict=True)
    )

    def read(variables: Any) -> list[Any]:
        return [x.val if isinstance(x, Literal) else values[x] for x in variables]

    for equation in jaxpr.eqns:
        operands = read(equation.invars)
        results = _apart(equation, operands) if any(type(x) is _Sum for x in operands) else None
        if results is None:
            pairs = zip(equation.invars, operands, strict=True)
            given = {x: _whole(value) for x, value in pairs if not isinstance(x, Literal)}
            about = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
            alone = Jaxpr([], list(given), equation.outvars, [equation], debug_info=about)
            results = jaxpr_as_fun(ClosedJaxpr(alone, []))(*given.values())
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _apart(equation: Any, operands: list[Any]) -> list[Any] | None:
    """The results of an operation on a `_Sum`, if it has a rule that spares adding that up."""
    name, params, first, last = equation.primitive.name, equation.params, operands[0], operands[-1]
    operation = functools.partial(equation.primitive.bind, **params)
    if name == "jit":
        return _run(params["jaxpr"], *operands)
    if name in ("checkpoint", "remat2"):
        body = ClosedJaxpr(params["jaxpr"], [])
        return jax.checkpoint(
            lambda: [*map(_whole, _run(body, *operands))], policy=params["policy"]
        )()
    if name in ("reshard", "mesh_cast"):  # JAX's own, where a weight enters a task's share.
        return [first._replace(weight=operation(first.weight))]
    if name == "convert_element_type":
        return [_Sum(first.path, *map(operation, first[1:]))]
    if name in ("slice", "squeeze", "reshape") and not (name == "reshape" and params["dimensions"]):
        new, old = equation.outvars[0].aval.shape, first.weight.shape
        if len(new) > 1 and (math.prod(new), new[-1]) == (math.prod(old), old[-1]):
            return [
                first._replace(weight=first.weight.reshape(new), a=first.a.reshape(*new[:-1], -1))
            ]
    if name == "transpose" and first.weight.ndim == 2:
        return [_Sum(first.path, first.weight.T, first.b.T, first.a.T)]
    if name == "gather":  # A lookup of whole rows, by indices that nothing adapts.
        if params["slice_sizes"] != (1, first.weight.shape[-1]):
            return None
        rows = operation(first.a, last, slice_sizes=(1, len(first.b)))
        return [
            operation(first.weight, last) + _mixed(rows, first.b, params["dimension_numbers"][0][0])
        ]
    if type(first) is _Sum or len(operands) != 2:
        return None
    final = last.weight.ndim - 1
    if name == "dot_general":
        (_, contracted), (_, batched) = params["dimension_numbers"]
        if final not in (*contracted, *batched):
            change = _mixed(operation(first, last.a.astype(last.weight.dtype)), last.b, -1)
            return [operation(first, last.weight) + change]
        if contracted == (1,) == (final,) and not batched:  # An embedding that also gives logits.
            narrow = _mixed(first, last.b.T, axis := params["dimension_numbers"][0][0][0])
            change = _mixed(jnp.moveaxis(narrow, axis, -1), last.a.T, -1)
            return [operation(first, last.weight) + change]
    if name == "convolution_product" and last.weight.ndim == 4:
        narrow = layers.convolve(first, last.a.astype(first.dtype), stride=params["stride"])
        return [operation(first, last.weight) + _mixed(narrow, last.b, -1)]
    if name == "conv_general_dilated" and params["feature_group_count"] == 1:
        _, (filters, *_), (_, channels, *_) = params["dimension_numbers"]
        if filters == final:
            narrow = operation(first, last.a.astype(first.dtype))
            return [operation(first, last.weight) + _mixed(narrow, last.b, channels)]
    return None


def _mixed(values: jax.Array, matrix: jax.Array, axis: int) -> jax.Array:
    """`values` times `matrix`, along this axis."""
    return jnp.moveaxis(jnp.moveaxis(values, axis, -1) @ matrix.astype(values.dtype), -1, axis)


def _whole(value: Any) -> Any:
    if type(value) is not _Sum:
        return value
    _say_copied(value.path)
    return (value.weight + value.a @ value.b).astype(value.weight.dtype)


@functools.cache  # Once is enough.
def _say_copied(path: str) -> None:
    logging.getLogger(__name__).warning(
        f"lora gives each task its own copy of {path}, which the model does not use in a plain "
        "product, convolution or lookup. If it is large, leave it out of `match`."
    )
