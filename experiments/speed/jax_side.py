"""The plain JAX peer: `lax.conv`, `vmap` over tasks and `scan` over steps, in one `jit`."""

import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from speed.timing import Contender, load
from speed.workloads import (
    FROZEN_NOISE,
    OUTER_RATE,
    TEMPERATURE,
    Arrays,
    Workload,
    sample_episodes,
)

Params = dict[str, jax.Array]


def prepare(name: str, workload: Workload, reference: Path) -> Contender:
    """Compiles the meta-step, with the weights of `reference`."""
    images, rng = workload.images(), np.random.default_rng(0)
    params, key = jax.device_put(load(reference, "weights")), jax.random.key(0)
    began = time.perf_counter()
    traced = jax.jit(functools.partial(_meta_step, workload))
    step = traced.lower(params, key, sample_episodes(workload, images, rng), False).compile()

    def advance(steps: int) -> None:
        state = params, key
        for _ in range(steps):
            state, _ = step(*state, sample_episodes(workload, images, rng), False)
        jax.block_until_ready(state)

    def answer(episodes: Arrays) -> Arrays:
        return jax.device_get(step(params, key, episodes, True)[1])

    return Contender(advance=advance, answer=answer, compile_seconds=time.perf_counter() - began)


def _meta_step(
    w: Workload, start: Params, key: jax.Array, episodes: Params, frozen: jax.Array
) -> tuple[tuple[Params, jax.Array], Params]:
    def loss(params: Params, key: jax.Array, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        outputs = _forward(w, params, key, inputs, frozen)
        if w.regression:
            return jnp.mean(jnp.square(outputs - targets))
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets).mean()

    def adapt(params: Params, key: jax.Array, task: Params) -> Params:
        def descend(now: Params, step: tuple[jax.Array, jax.Array]) -> tuple[Params, None]:
            rows = step[1] if w.batch_size else slice(None)
            grads = jax.grad(loss)(
                now, step[0], task["support_inputs"][rows], task["support_targets"][rows]
            )
            if w.prox_strength:
                grads = {k: g + w.prox_strength * (now[k] - start[k]) for k, g in grads.items()}
            return {k: p - w.rate * grads[k] for k, p in now.items()}, None

        return lax.scan(descend, params, (jax.random.split(key, w.steps), task["rows"]))[0]

    def query_loss(params: Params, key: jax.Array, task: Params) -> jax.Array:
        return loss(adapt(params, key, task), key, task["query_inputs"], task["query_targets"])

    def one_task(key: jax.Array, task: Params) -> Params:
        if w.method == "maml":
            return jax.grad(query_loss)(start, key, task)
        adapted = adapt(start, key, task)
        if w.method == "evaluate":
            return {"logits": _forward(w, adapted, key, task["query_inputs"], frozen)}
        return {k: w.first_order_factor * (start[k] - p) for k, p in adapted.items()}

    keys = jax.random.split(key, w.tasks + 1)
    results = jax.vmap(one_task)(keys[1:], episodes)
    if w.method == "evaluate":
        return (start, keys[0]), results
    gradient = {k: each.mean(0) for k, each in results.items()}
    return ({k: p - OUTER_RATE * gradient[k] for k, p in start.items()}, keys[0]), gradient


def _forward(
    w: Workload, params: Params, key: jax.Array, x: jax.Array, frozen: jax.Array
) -> jax.Array:
    keys = iter(jax.random.split(key, 2 * len(w.widths) + 1))

    def linear(x: jax.Array, name: str) -> jax.Array:
        if w.gaussian:
            mean, rho = params[f"{name}/kernel/mean"], params[f"{name}/kernel/rho"]
            noise = jnp.where(frozen, FROZEN_NOISE, jax.random.normal(next(keys), mean.shape))
            kernel = mean + jax.nn.softplus(rho) * noise
        else:
            kernel = params[f"{name}/kernel"]
        return x.reshape(len(x), -1) @ kernel + params[f"{name}/bias"]

    def block(x: jax.Array, index: int) -> jax.Array:
        strides, layout = (2, 2) if w.network == "stride" else (1, 1), ("NHWC", "HWIO", "NHWC")
        kernel = params[f"body/conv_{index}/kernel"]
        x = lax.conv_general_dilated(x, kernel, strides, "SAME", dimension_numbers=layout)
        x = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-3)
        x = x * params[f"body/norm_{index}/scale"] + params[f"body/norm_{index}/offset"]
        if w.network == "max_pool":
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
        return x

    def activate(x: jax.Array) -> jax.Array:
        if not w.stochastic:
            return getattr(jax.nn, w.activation)(x)
        first, second = jnp.split(x, 2, axis=-1)
        noise = jnp.where(frozen, FROZEN_NOISE, jax.random.logistic(next(keys), first.shape))
        share = jax.nn.sigmoid((first - second + noise) / TEMPERATURE)
        return jnp.concatenate([first * share, second * (1 - share)], axis=-1)

    for index in range(len(w.widths)):
        x = activate(linear(x, f"body/dense_{index}") if w.network == "dense" else block(x, index))
    return linear(x, "head")
