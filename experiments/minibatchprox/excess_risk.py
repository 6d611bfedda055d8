"""Meta-MinibatchProx's excess risk: at most √2 G D / √K, for a prior at distance D."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from metaprox import Batch, Solver, learners
from metaprox.evaluation import estimate
from minibatchprox.linear_tasks import exponent, linear_model
from study.page import Page

SHOTS = (16, 128, 1024, 8192, 65536)
DISTANCES = (1.0, 2.0, 4.0, 8.0)
WIDTH, TASKS, TEST_ROWS = 10, 25, 2000


def logistic_loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Convex, and 1-Lipschitz in w for inputs of length 1."""
    return optax.sigmoid_binary_cross_entropy(outputs, targets).sum(-1)


def excess_risk(key: jax.Array, distance: jax.Array, shots: int) -> jax.Array:
    """The excess risk of one task's proximal solution around the prior 0."""
    direction_key, label_key = jax.random.split(key)
    directions = jax.random.normal(direction_key, (1 + shots + TEST_ROWS, WIDTH))
    directions /= jnp.linalg.norm(directions, axis=1, keepdims=True)
    truth, inputs, unseen = (
        distance * directions[0],
        directions[1 : shots + 1],
        directions[-TEST_ROWS:],
    )
    labels = jax.random.bernoulli(label_key, jax.nn.sigmoid(inputs @ truth))
    support = Batch.from_values(inputs, labels)

    strength = 8**0.5 / (distance * shots**0.5)
    solver = Solver(optimizer=optax.sgd(1 / (0.25 + strength)), steps=200)
    learner = learners.minibatch_prox(linear_model(logistic_loss), solver, prox_strength=strength)
    adapted = learner.adapt(learner.init(key, support), key, support)
    logits, best = learner.predict(adapted, key, unseen)[0], unseen @ truth[:, None]
    # Against the true probabilities, the loss is already an expectation over labels.
    chances = jax.nn.sigmoid(best)
    return jnp.mean(logistic_loss(logits, chances) - logistic_loss(best, chances))


def page() -> Page:
    """The excess risk against K and D."""
    keys = jax.random.split(jax.random.key(0), TASKS)
    over_tasks = jax.vmap(excess_risk, (0, None, None))
    mapped = jax.jit(jax.vmap(over_tasks, (None, 0, None)), static_argnums=2)
    risks = np.stack([mapped(keys, np.array(DISTANCES), shots) for shots in SHOTS], axis=1)
    means, bounds = risks.mean(-1), 2**0.5 * np.outer(DISTANCES, np.power(SHOTS, -0.5))
    by_shots = [exponent(SHOTS[-2:], row[-2:]) for row in means]

    page = Page(
        "The excess risk",
        f"Logistic regression in {WIDTH} dimensions on inputs of length 1, so G = 1; {TASKS} tasks "
        "whose true weights lie at distance D from the prior. The poster leaves λ open; here it "
        "is √8 G / (D√K), the order that balances the bound's two terms.",
    )
    page.table(
        ("D", *(f"Risk (bound), K = {k}" for k in SHOTS), "Exponent of the last two"),
        (
            (
                f"{DISTANCES[i]:g}",
                *(
                    f"{e.mean:.2g} ± {e.ci95:.1g} ({bound:.2g})"
                    for e, bound in zip(map(estimate, risks[i]), bounds[i], strict=True)
                ),
                f"{by_shots[i]:.2f}",
            )
            for i in range(len(DISTANCES))
        ),
    )
    page.text(
        "At small K it falls more slowly than the bound: λ then exceeds the loss's curvature, and "
        "the solution stays near the prior."
    )
    slack = (bounds / means).min()
    page.theorem(
        "The excess risk stays within √2 G D / √K",
        f"the bound is at least {slack:.0f} times as large",
        slack >= 1,
    )
    page.theorem(
        f"By K = {SHOTS[-1]} it falls as fast as 1/√K",
        f"exponents from {min(by_shots):.2f} to {max(by_shots):.2f}",
        max(by_shots) <= -0.45,
    )
    page.theorem(
        "It grows with the prior's distance",
        f"as D to the power {exponent(DISTANCES, means[:, -1]):.2f} at K = {SHOTS[-1]}",
        (np.diff(means, axis=0) > 0).all(),
    )
    return page
