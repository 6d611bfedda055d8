"""Meta-MinibatchProx's convex rate: E‖wˢ − w*‖² ≤ α / (λ²S), with η = 2 / (sλ) and ε = c / S."""

import jax
import numpy as np

from minibatchprox.linear_tasks import ObservedTasks, exponent, iterates
from study.page import Page

STRENGTHS = (0.3, 1.0, 10.0, 30.0)
HORIZONS = (30, 300, 3000)
C, REPEATS = 0.01, 100


def half_squared_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """The loss whose Hessian is XᵀX / K."""
    return 0.5 * ((outputs - targets) ** 2).sum(-1)


def error_and_bound(tasks: ObservedTasks, strength: float, steps: int) -> tuple[float, float]:
    """E‖wˢ − w*‖² over `REPEATS` runs, and the poster's bound on it."""
    hessians = tasks.curvatures
    optima = (
        np.linalg.solve(hessians, tasks.inputs.mT @ tasks.targets[..., None])
        / tasks.inputs.shape[1]
    )
    # A task's solution is w + pull (optimum − w), so F is a quadratic and w* has a closed form.
    pulls = np.linalg.solve(hessians + strength * np.eye(hessians.shape[1]), hessians)
    best = np.linalg.solve(pulls.sum(0), (pulls @ optima).sum(0))[:, 0]
    paths = iterates(
        tasks,
        half_squared_error,
        lambda step: 2 / ((step + 1) * strength),
        strength=strength,
        smoothness=np.linalg.eigvalsh(hessians).max(),
        tolerance=C / steps,
        steps=steps,
        repeats=REPEATS,
    )
    # σ² must bound E‖w_T − w‖² at every iterate. It is greatest among the early ones.
    moves = pulls @ (optima - paths[:, :30, None, :, None])
    variance = np.square(moves).sum((3, 4)).mean((0, 2)).max()
    alpha = 8 * steps * strength**2 * variance / (steps - 1) + C * (1 + 8 / (steps - 1))
    return np.square(paths[:, -1] - best).sum(-1).mean(), alpha / (strength**2 * steps)


def page() -> Page:
    """The error against S, for weak and strong λ."""
    tasks = ObservedTasks.draw()
    page = Page(
        "The convex rate",
        f"64 least-squares tasks in 5 dimensions, with curvature μ near 1; one task per step, "
        f"c = {C}, and the mean of {REPEATS} runs. w* is exact, and σ² is the greatest mean "
        "‖w_T − w‖² along the way.",
    )
    (axes,), rows, slopes, within = page.panels(1), [], {}, {}
    for index, strength in enumerate(STRENGTHS):
        errors, bounds = np.transpose([error_and_bound(tasks, strength, s) for s in HORIZONS])
        slopes[strength], within[strength] = exponent(HORIZONS, errors), all(errors <= bounds)
        cells = (f"{error:.2g} ({bound:.2g})" for error, bound in zip(errors, bounds, strict=True))
        rows.append((f"{strength:g}", *cells, f"{slopes[strength]:.2f}"))
        axes.loglog(HORIZONS, errors, f"C{index}o-", label=f"λ = {strength:g}")
        axes.loglog(HORIZONS, bounds, f"C{index}:")
    axes.set(xlabel="outer steps S", ylabel="E‖w − w*‖² (dotted: its bound)")
    axes.legend(fontsize="x-small")
    page.table(("λ", *(f"Error (bound), S = {s}" for s in HORIZONS), "Exponent"), rows)
    page.text(
        "The step 2 / (sλ) suits an F that is λ-strongly convex. F's curvature is λμ / (λ + μ), "
        "so the starting error decays as S to the power −4μ / (λ + μ), which is slower than 1/S "
        "once λ > 3μ."
    )
    for name, group in (("λ ≤ 1", STRENGTHS[:2]), ("λ ≥ 10", STRENGTHS[2:])):
        found = ", ".join(f"{slopes[strength]:.2f}" for strength in group)
        holds = all(within[strength] and slopes[strength] < -0.9 for strength in group)
        page.theorem(
            f"The error is O(1/S) and within the bound, for {name}",
            f"exponents {found}",
            holds,
        )
    return page
