"""A function of a task and of rows, split into what the task alone decides and what is left.

The first part runs when a file is written. So that file holds no random numbers to draw, no linear
system to solve and none of metaprox's own operations, all of which other runtimes lack.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from metaprox.core.linear_systems import solve_symmetric
from metaprox.core.paths import with_leaves
from metaprox.core.types import PyTree
from metaprox.errors import InputError
from metaprox.learners.embedding import OF_SUPPORT

_MOST_BYTES = 1_900_000_000  # ONNX is a protocol buffer, which ends at 2 GiB.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
_SOLVES = {"cholesky", "custom_linear_solve", "eigh", "lu", "qr", "svd", "triangular_solve"}
_POOLS = {"reduce_window_max": (jnp.maximum, -np.inf), "reduce_window_sum": (jnp.add, 0.0)}


def folded(
    function: Callable[..., PyTree], tasks: Sequence[PyTree], *rows: jax.ShapeDtypeStruct
) -> Callable[..., PyTree]:
    """From `function(task, *rows)` to one that takes a position among `tasks` for the task."""
    whole, shapes = jax.make_jaxpr(function, return_shape=True)(tasks[0], *rows)
    flat = jax.make_jaxpr(functools.partial(_unrolled, whole))(*jax.tree.leaves((tasks[0], rows)))
    program, late = flat.jaxpr, list[Any]()
    varying = set(of_rows := program.invars[-len(rows) :])
    for equation in program.eqns:
        is_named = equation.primitive.name == "name" and equation.params["name"] == OF_SUPPORT
        if not (is_named or varying.isdisjoint(_variables(equation.invars))):
            late.append(equation)
            varying.update(equation.outvars)
    late = _needed(late, program.outvars)
    if solves := _SOLVES.intersection(equation.primitive.name for equation in late):
        raise InputError(f"This network takes a {min(solves)} for each query, which ONNX lacks.")
    read = _variables([*(x for equation in late for x in equation.invars), *program.outvars])
    border = [x for x in dict.fromkeys(read) if x not in varying]

    @jax.jit
    def prepare(constants: Sequence[Any], task: PyTree) -> list[Any]:
        values = [*constants, *jax.tree.leaves(task), *map(jnp.zeros_like, rows)]
        given = dict(zip([*program.constvars, *program.invars], values, strict=True))
        return _evaluate(_needed(program.eqns, border), given, border, _bind)

    first, own, size = jax.device_get(prepare(flat.consts, tasks[0])), dict[int, Any](), 0
    for position, task in enumerate(tasks):
        found = jax.device_get(prepare(flat.consts, task)) if position else first
        for index, (x, usual) in enumerate(zip(found, first, strict=True)):
            if index not in own and not np.array_equal(x, usual, equal_nan=True):
                own[index] = np.broadcast_to(usual, (len(tasks), *usual.shape))
                if (size := size + own[index].nbytes) > _MOST_BYTES:
                    raise InputError(f"{len(tasks):,} tasks pass ONNX's 2 GB. Export fewer.")
                own[index] = own[index].copy()
            if index in own:
                own[index][position] = x

    def rest(position: Any, *rows: Any) -> PyTree:
        take = functools.partial(jax.lax.dynamic_index_in_dim, index=position, keepdims=False)
        parts = [take(own[index]) if index in own else x for index, x in enumerate(first)]
        given = dict(zip([*border, *of_rows], [*parts, *rows], strict=True))
        return with_leaves(shapes, _evaluate(late, given, program.outvars, _bind))

    return rest


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def _needed(equations: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    wanted, kept = set(_variables(results)), []
    for equation in reversed(equations):
        if not wanted.isdisjoint(equation.outvars):
            kept.append(equation)
            wanted.update(_variables(equation.invars))
    return kept[::-1]


def _evaluate(equations: Any, values: dict[Any, Any], results: Any, apply: Any) -> list[Any]:
    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in equations:
        values.update(zip(equation.outvars, apply(equation, *read(equation.invars)), strict=True))
    return read(results)


def _bind(equation: Any, *operands: Any) -> Sequence[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _unrolled(program: ClosedJaxpr, *arguments: Any) -> list[Any]:
    """Runs it with no calls and no loops of a fixed length, inside which nothing could be split."""
    body = program.jaxpr
    given = zip([*body.constvars, *body.invars], [*program.consts, *arguments], strict=True)
    return _evaluate(body.eqns, dict(given), body.outvars, _opened)


def _opened(equation: Any, *operands: Any) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _unrolled(next(x for x in params.values() if type(x) is ClosedJaxpr), *operands)
    if name in ("checkpoint", "remat2"):
        return _unrolled(ClosedJaxpr(params["jaxpr"], []), *operands)
    if name in ("materialize", "convolution_product"):
        return [equation.primitive.impl(*operands, **params)]
    if name == "custom_linear_solve" and params["const_lengths"].matvec == 1:
        matrix, targets = operands[0], operands[-1]
        if min(matrix.ndim, targets.ndim) > 1 and {*matrix.shape[-2:]} == {targets.shape[-2]}:
            # The queries may be in the targets, and the matrix can still be inverted beforehand.
            solve = functools.partial(solve_symmetric, targets=jnp.eye(matrix.shape[-1]))
            return [jnp.vectorize(solve, signature="(n,n)->(n,n)")(matrix) @ targets]
    if name in ("lt_to", "le_to"):  # They differ from these only in how NaN is ordered.
        return [(jnp.less if name == "lt_to" else jnp.less_equal)(*operands)]
    if name in _POOLS and {*params["base_dilation"], *params["window_dilation"]} == {1}:
        return [_pooled(operands[0], params, *_POOLS[name])]
    if name != "scan" or params["reverse"]:
        return _bind(equation, *operands)
    start, count = params["num_consts"], params["num_carry"]
    carried, each = list(operands[start : start + count]), []
    for step in range(params["length"]):
        own = [x[step] for x in operands[start + count :]]
        found = _unrolled(params["jaxpr"], *operands[:start], *carried, *own)
        carried = found[:count]
        each.append(found[count:])
    return [*carried, *map(jnp.stack, zip(*each, strict=True))]


def _pooled(x: jax.Array, params: Any, combine: Any, blank: float) -> jax.Array:
    """As slices, since ONNX pools only with the channels first."""
    x, window = jnp.pad(x, params["padding"], constant_values=blank), params["window_dimensions"]
    ends = np.array(x.shape) - window + 1
    slices = (
        jax.lax.slice(x, at, ends + at, params["window_strides"]) for at in np.ndindex(window)
    )
    return functools.reduce(combine, slices)
