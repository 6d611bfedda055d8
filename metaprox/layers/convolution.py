"""Two-dimensional convolution, with derivatives of every order on the platform's fast path.

The sum of `convolve(inputs, kernel) * cotangent` is linear in each of its three factors. Its
gradient for any one factor is a product of the other two, and the derivatives of those three
products are the same three products again. So one primitive, told which factor to leave out,
is closed under differentiation, and each platform has only three functions to supply.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from metaprox.layers import cpu_convolution, native
from metaprox.layers.cpu_convolution import INPUTS, OUTPUTS, Shapes
from metaprox.switches import is_on


def convolve(inputs: jax.Array, kernel: jax.Array, *, stride: int) -> jax.Array:
    """`layers.convolve`, through the primitive."""
    (n, h, w, _), f = inputs.shape, kernel.shape[3]
    if _kind(inputs) != _kind(kernel):
        # Adding zero gives both one dtype and, under `shard_map`, the same varying axes.
        zero = jnp.zeros_like(inputs, shape=()) + jnp.zeros_like(kernel, shape=())
        inputs, kernel = inputs + zero, kernel + zero
    shapes = (inputs.shape, kernel.shape, (n, -(-h // stride), -(-w // stride), f))
    # As `lax.conv` does, it keeps this setting for its derivatives and for its lowering.
    params = {"shapes": shapes, "stride": stride, "precision": jax.default_matmul_precision.value}
    return _product_p.bind(inputs, kernel, result=OUTPUTS, **params)


def _kind(values: jax.Array) -> tuple[Any, ...]:
    aval = jax.typeof(values)
    return aval.dtype, getattr(aval, "manual_axis_type", None) or getattr(aval, "vma", None)


def _at_precision(
    form: Callable[..., jax.Array], *operands: jax.Array, precision: str | None, **params: Any
) -> jax.Array:
    with jax.default_matmul_precision(precision):
        return form(*operands, **params)


def _lower(context: Any, *operands: Any, platform: str, **params: Any) -> Any:
    form: Callable[..., jax.Array]
    if operands[0].type.rank > 4 and is_on("patches", platform=platform):
        form = _with_patches
    # An exported file may not call our kernels.
    elif platform != "cpu" or context.module_context.lowering_parameters.for_export:
        form = _with_lax
    elif native.available() and context.avals_in[0].dtype.itemsize <= 4:
        layout = context.module_context.axis_context
        devices = layout.mesh.size if hasattr(layout, "mesh") else layout.num_devices
        form = functools.partial(_compiled, threads=max(1, native.cores() // devices))
    else:
        form = _with_patches
    lower = mlir.lower_fun(functools.partial(_at_precision, form), multiple_results=False)
    return lower(context, *operands, **params)


def _patch_convolution(inputs: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """One matrix product. Over tasks that is a batched one, where `lax.conv` would be grouped."""
    size, window = inputs.shape[1:3], kernel.shape[:2]
    padded = jnp.pad(
        inputs, [(0, 0), *lax.padtype_to_pads(size, window, (stride,) * 2, "SAME"), (0, 0)]
    )
    h, w = (-(-extent // stride) for extent in size)
    taps = [padded[:, i::stride, j::stride][:, :h, :w] for i, j in np.ndindex(window)]
    return jnp.concatenate(taps, -1) @ lax.collapse(kernel, 0, 3)


def _by_transposing(
    convolution: Callable[..., jax.Array],
    first: jax.Array,
    second: jax.Array,
    *,
    result: int,
    shapes: Shapes,
    stride: int,
) -> jax.Array:
    def product(first: jax.Array, second: jax.Array) -> jax.Array:
        if first.ndim > 4:
            return jax.vmap(product)(first, second)
        if result == OUTPUTS:
            return convolution(first, second, stride)

        def linear(x: jax.Array) -> jax.Array:
            return convolution(*((x, first) if result == INPUTS else (first, x)), stride)

        return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shapes[result], first.dtype))(
            second
        )[0]

    return product(first, second)


def _lax_convolution(inputs: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(inputs, kernel, (stride,) * 2, "SAME", dimension_numbers=layout)


_with_lax = functools.partial(_by_transposing, _lax_convolution)
_with_patches = functools.partial(_by_transposing, _patch_convolution)


def _compiled(first: jax.Array, second: jax.Array, **params: Any) -> jax.Array:
    if first.ndim > 4:
        return lax.map(lambda pair: _compiled(*pair, **params), (first, second))
    build = native.available()[0]
    paired = build.has_pairs and jax.default_matmul_precision.value == "bfloat16"
    operands = first.astype(jnp.float32), second.astype(jnp.float32)
    return cpu_convolution.product(build, *operands, paired=paired, **params).astype(first.dtype)


def _abstract_eval(first: Any, second: Any, *, result: int, shapes: Shapes, **_: Any) -> Any:
    return first.update(shape=(*first.shape[:-4], *shapes[result]))


def _transpose(cotangent: Any, *operands: Any, result: int, **params: Any) -> list[Any]:
    factors = [*operands[:result], ad.instantiate_zeros(cotangent), *operands[result:]]
    wanted = next(i for i, factor in enumerate(factors) if ad.is_undefined_primal(factor))
    gradient = _product_p.bind(*factors[:wanted], *factors[wanted + 1 :], result=wanted, **params)
    return [gradient if ad.is_undefined_primal(operand) else None for operand in operands]


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[jax.Array, int]:
    pairs, result = list(zip(operands, axes, strict=True)), params["result"]
    kernel = {OUTPUTS: 1, INPUTS: 0}.get(result)
    if kernel is not None and axes[kernel] is None and operands[kernel].ndim == 4:
        # A shared kernel needs no batched product: there are just more images.
        images = jnp.moveaxis(*pairs[1 - kernel], 0)
        (size, n), (inputs, weights, outputs) = images.shape[:2], params["shapes"]
        params["shapes"] = ((size * n, *inputs[1:]), weights, (size * n, *outputs[1:]))
        factors = [operands[kernel], lax.collapse(images, 0, 2)][:: 1 - 2 * kernel]
        product = _product_p.bind(*factors, **params)
        return product.reshape(size, n, *product.shape[1:]), 0
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    return _product_p.bind(*(batching.bdim_at_front(*pair, size) for pair in pairs), **params), 0


_product_p = Primitive("convolution_product")
_product_p.def_impl(functools.partial(_at_precision, _with_lax))
_product_p.def_abstract_eval(_abstract_eval)
ad.defjvp(
    _product_p,
    lambda tangent, _, second, **params: _product_p.bind(tangent, second, **params),
    lambda tangent, first, _, **params: _product_p.bind(first, tangent, **params),
)
ad.primitive_transposes[_product_p] = _transpose
batching.primitive_batchers[_product_p] = _batch
mlir.register_lowering(_product_p, functools.partial(_lower, platform="other"))
mlir.register_lowering(_product_p, functools.partial(_lower, platform="cpu"), platform="cpu")
