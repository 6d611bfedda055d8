"""Weights that every task reads and none changes, as arguments of the compiled program.

`jax.jit` writes an array that a function closes over into the program: a copy on every device,
whatever its sharding was. Learners are closures, so a model marks such arrays as `shared` instead.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class _Trace(NamedTuple):
    """By the `id` of a shared array: its tracer, or the array itself if it is no argument yet."""

    bound: dict[int, Any]
    unbound: dict[int, Any]


class _UnboundError(Exception):
    """Ends a first trace that met shared arrays."""


_TRACE = contextvars.ContextVar[_Trace | None]("trace", default=None)


def shared(arrays: Any) -> Any:
    """`arrays`, which under `jit` are arguments of the program. Keep them between traces."""

    def one(array: Any) -> Any:
        if (trace := _TRACE.get()) is None or isinstance(array, jax.core.Tracer):
            return array
        if id(array) not in trace.bound:
            trace.unbound[id(array)] = array
        return trace.bound.get(id(array), array)

    return jax.tree.map(one, arrays)


def shared_by(function: Callable[[], Any]) -> list[Any]:
    """The shared arrays that a function reads, found without compiling it."""
    token = _TRACE.set(trace := _Trace({}, {}))
    try:
        jax.eval_shape(lambda: function())  # A new function, since a cached trace would read none.
    finally:
        _TRACE.reset(token)
    return list(trace.unbound.values())


class jit:  # noqa: N801
    """`jax.jit` for positional arguments, which adds to them a `lora` model's base weights.

    They keep their sharding, and are not copied. `Trainer.run`, `evaluate` and the commands use it.
    """

    def __init__(
        self, function: Callable[..., Any], *, static_argnums: tuple[int, ...] = (), **options: Any
    ) -> None:
        @functools.wraps(function)
        def with_shared(*arguments: Any) -> Any:
            *own, (keys, arrays) = *arguments[:-2], arguments[-2:]
            token = _TRACE.set(trace := _Trace(dict(zip(keys or (), arrays, strict=True)), {}))
            try:
                result = function(*own)
            finally:
                _TRACE.reset(token)
            if trace.unbound and keys is None:
                raise _UnboundError(trace.unbound)
            return result

        del with_shared.__wrapped__  # JAX would check the arguments against that signature.
        self._function, self._found = function, dict[Any, dict[int, Any]]()
        self._compiled = jax.jit(with_shared, static_argnums=(*static_argnums, -2), **options)

    def __call__(self, *arguments: Any) -> Any:
        """The function's result."""
        if _TRACE.get():  # A trace that is cached would keep the outer one's tracers.
            return self._function(*arguments)
        return self._passing(self._compiled, arguments)

    def lower(self, *arguments: Any) -> Any:
        """As `jax.jit`'s. The shared weights are the last argument of what that compiles."""
        return self._passing(self._compiled.lower, arguments)

    def _passing(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        kind = jax.tree.structure(arguments)  # A learner is static, and so part of this.
        if kind not in self._found:
            try:
                return method(*arguments, None, ())
            except _UnboundError as error:
                # The originals are kept too, so that no other array gets their ids.
                with jax.ensure_compile_time_eval():
                    self._found[kind] = {
                        k: (x, jax.device_put(x)) for k, x in error.args[0].items()
                    }
        found = self._found[kind]
        return method(*arguments, tuple(found), [placed for _, placed in found.values()])
