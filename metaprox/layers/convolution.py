"""Two-dimensional convolution, with derivatives of every order on the platform's fast path.

The sum of `convolve(inputs, kernel) * cotangent` is linear in each of its three factors. Its
gradient for any one factor is a product of the other two, and the derivatives of those three
products are the same three products again. So one primitive, told which factor to leave out,
is closed under differentiation, and each platform has only three functions to supply.
"""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from metaprox.layers import cpu_convolution
from metaprox.layers.fusion import materialize

_INPUTS, _KERNEL, _OUTPUTS = range(3)
Shapes = tuple[tuple[int, ...], ...]


def convolve(inputs: jax.Array, kernel: jax.Array, *, stride: int) -> jax.Array:
    """`layers.convolve`, through the primitive."""
    (n, h, w, _), f = inputs.shape, kernel.shape[3]
    # Adding zero gives both operands one dtype and, under `shard_map`, the same varying axes.
    zero = jnp.zeros_like(inputs, shape=()) + jnp.zeros_like(kernel, shape=())
    shapes = (inputs.shape, kernel.shape, (n, -(-h // stride), -(-w // stride), f))
    return _product_p.bind(
        inputs + zero, kernel + zero, result=_OUTPUTS, shapes=shapes, stride=stride
    )


def lower_as(form: Literal["native", "tuned"], *, platform: str | None = None) -> None:
    """Chooses how `platform`, or by default any other, compiles convolutions from now on."""

    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        # The tuned form holds a layout hint, which an exported file may not.
        native = form == "native" or context.module_context.lowering_parameters.for_export
        lower = mlir.lower_fun(_native if native else _tuned, multiple_results=False)
        return lower(context, *operands, **params)

    mlir.register_lowering(_product_p, rule, platform=platform)


def _native_product(
    first: jax.Array, second: jax.Array, *, result: int, shapes: Shapes, stride: int
) -> jax.Array:
    native = functools.partial(cpu_convolution.native, stride=stride)
    if result == _OUTPUTS:
        return native(first, second)
    linear = (lambda x: native(x, first)) if result == _INPUTS else (lambda k: native(first, k))
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shapes[result], first.dtype))(second)[
        0
    ]


def _tuned_product(
    first: jax.Array, second: jax.Array, *, result: int, shapes: Shapes, stride: int
) -> jax.Array:
    first, second = materialize(first), materialize(second)
    if result == _OUTPUTS:
        product = cpu_convolution.outputs(first, second, stride)
    elif result == _INPUTS:
        product = cpu_convolution.input_gradient(first, second, shapes[result][1:3], stride)
    else:
        product = cpu_convolution.kernel_gradient(first, second, shapes[result][:2], stride)
    return materialize(product)


def _native(first: jax.Array, second: jax.Array, **params: Any) -> jax.Array:
    if first.ndim == 4:
        return _native_product(first, second, **params)
    return jax.vmap(lambda pair: _native(*pair, **params))((first, second))


def _tuned(first: jax.Array, second: jax.Array, **params: Any) -> jax.Array:
    if first.ndim == 4:
        return _tuned_product(first, second, **params)
    # A CPU runs batched products slower than the same products one by one.
    return lax.map(lambda pair: _tuned(*pair, **params), (first, second))


def _abstract_eval(first: Any, second: Any, *, result: int, shapes: Shapes, stride: int) -> Any:
    return first.update(shape=(*first.shape[:-4], *shapes[result]))


def _transpose(cotangent: Any, *operands: Any, result: int, **params: Any) -> list[Any]:
    factors = [*operands[:result], ad.instantiate_zeros(cotangent), *operands[result:]]
    wanted = next(i for i, factor in enumerate(factors) if ad.is_undefined_primal(factor))
    gradient = _product_p.bind(*factors[:wanted], *factors[wanted + 1 :], result=wanted, **params)
    return [gradient if ad.is_undefined_primal(operand) else None for operand in operands]


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[jax.Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    return _product_p.bind(*(batching.bdim_at_front(*pair, size) for pair in pairs), **params), 0


_product_p = Primitive("convolution_product")
_product_p.def_impl(_native)
_product_p.def_abstract_eval(_abstract_eval)
ad.defjvp(
    _product_p,
    lambda tangent, _, second, **params: _product_p.bind(tangent, second, **params),
    lambda tangent, first, _, **params: _product_p.bind(first, tangent, **params),
)
ad.primitive_transposes[_product_p] = _transpose
batching.primitive_batchers[_product_p] = _batch
lower_as("native")
lower_as("tuned", platform="cpu")
