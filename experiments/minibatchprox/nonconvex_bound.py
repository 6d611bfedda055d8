"""Meta-MinibatchProx's non-convex bound on the least E‖∇F(wˢ)‖² over S steps."""

import jax
import jax.numpy as jnp
import numpy as np

from minibatchprox.linear_tasks import ObservedTasks, exponent, iterates
from study.page import Page

HORIZONS = (30, 300, 3000)
C, REPEATS, CHECKED = 0.01, 20, 16


def cosine_loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """1 − cos(error): not convex, and with a second derivative of at most 1."""
    return (1 - jnp.cos(outputs - targets)).sum(-1)


def solutions(tasks: ObservedTasks, priors: np.ndarray, strength: float) -> np.ndarray:
    """Every task's proximal optimum `[..., n, d]` around `priors` `[..., d]`, in float64."""
    solved = priors[..., None, :] + np.zeros_like(tasks.inputs[:, 0])
    for _ in range(20):  # At λ = 2L each round at least halves the error.
        slopes = np.sin(np.einsum("nkd,...nd->...nk", tasks.inputs, solved) - tasks.targets)
        gradients = np.einsum("...nk,nkd->...nd", slopes, tasks.inputs) / slopes.shape[-1]
        solved = priors[..., None, :] - gradients / strength
    return solved


def page() -> Page:
    """The least gradient norm against S, with the poster's step size and tolerance."""
    tasks = ObservedTasks.draw()
    smoothness = np.linalg.eigvalsh(tasks.curvatures).max()
    strength, gap = 2 * smoothness, smoothness
    anywhere = np.random.default_rng(0).uniform(-0.5, 2, (200, tasks.inputs.shape[2]))
    moves = solutions(tasks, anywhere, strength) - anywhere[:, None]
    variance = np.square(moves).sum(-1).mean(-1).max()
    # F(w⁰) is at most the mean loss at w⁰ = 0, and F is never negative.
    delta = np.mean(1 - np.cos(tasks.targets))

    found, bounds, starts = [], [], []
    for steps in HORIZONS:
        tolerance = C / steps**0.5
        gamma = strength**3 * smoothness / (strength + smoothness) * (variance + tolerance / gap**2)
        paths = iterates(
            tasks,
            cosine_loss,
            (delta / (gamma * steps)) ** 0.5,
            strength=strength,
            smoothness=smoothness,
            tolerance=tolerance,
            steps=steps,
            repeats=REPEATS,
        )[:, np.linspace(0, steps, CHECKED).astype(int)]
        gradients = strength * (paths - solutions(tasks, paths, strength).mean(-2))
        norms = np.square(gradients).sum(-1).mean(0)
        found.append(norms.min())
        starts.append(norms[0])
        bounds.append((4 * (delta * gamma) ** 0.5 + 2 * C * strength**2 / gap**2) / steps**0.5)

    page = Page(
        "The non-convex bound",
        f"The same tasks under the loss 1 − cos(error), with L = {smoothness:.2f}, λ = 2L and "
        f"c = {C}; the mean of {REPEATS} runs. σ² is the greatest mean ‖w_T − w‖² at 200 random "
        f"priors, Δ is the loss at the start, and the least norm is over {CHECKED} evenly spaced "
        f"steps. At the start, ‖∇F‖² is {starts[0]:.2g}.",
    )
    page.table(
        ("S", "Least E‖∇F‖²", "Bound"),
        ((s, f"{x:.2g}", f"{b:.2g}") for s, x, b in zip(HORIZONS, found, bounds, strict=True)),
    )
    slack = min(bound / norm for norm, bound in zip(found, bounds, strict=True))
    page.theorem(
        "The gradient norm stays within the O(1/√S) bound",
        f"the bound is over {slack:.0f} times as large; exponent {exponent(HORIZONS, found):.2f}",
        slack >= 1,
    )
    return page
