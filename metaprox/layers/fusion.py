"""Control over what XLA's CPU compiler fuses."""

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def materialize(values: jax.Array) -> jax.Array:
    """The identity. On a CPU, `values` and its derivatives are computed once and kept in memory.

    Left alone, XLA recomputes a cheap producer inside each of its consumers, and merges loops
    across reshapes into ones that no longer vectorise.
    """
    return _materialize_p.bind(values)


def _opaque_call(values: jax.Array) -> jax.Array:
    # The CPU compiler drops optimisation barriers before it fuses, but it leaves a call that is
    # marked like this in place. The call copies nothing.
    return set_xla_metadata(jax.jit(lax.optimization_barrier)(values), inlineable="false")


_materialize_p = Primitive("materialize")
_materialize_p.def_impl(lambda values: values)
_materialize_p.def_abstract_eval(lambda values: values)
ad.deflinear2(_materialize_p, lambda cotangent, _: [materialize(cotangent)])
batching.defvectorized(_materialize_p)
mlir.register_lowering(_materialize_p, lambda _, values: [values])
mlir.register_lowering(
    _materialize_p, mlir.lower_fun(_opaque_call, multiple_results=False), platform="cpu"
)
