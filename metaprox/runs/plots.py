"""The plots of a run folder, as PNG bytes."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaprox.core import Episode

Rows = Sequence[dict[str, Any]]


def learning_curve(rows: Rows, metric: str) -> bytes:
    """Training losses, and the validation score with its 95% interval, against the outer step."""
    figure, (left, right) = _figure(2)
    for name in ("support_loss", "query_loss"):
        if logged := [row for row in rows if name in row]:
            left.plot(*_columns(logged, "step", name), label=name.replace("_", " "))
    left.set(xlabel="outer step", ylabel="training loss")
    if left.lines:
        left.legend()
    validated = [row for row in rows if "validation_ci95" in row]
    right.errorbar(
        *_columns(validated, "step", f"validation_{metric}", "validation_ci95"), marker="o"
    )
    right.set(xlabel="outer step", ylabel=f"validation {metric}")
    return _png(figure)


def adaptation(curve: Rows, metric: str) -> bytes:
    """The test score, with its 95% interval, against the adaptation step."""
    figure, (axes,) = _figure(1)
    mean, ci95 = _columns(curve, "mean", "ci95")
    axes.plot(mean, marker=".")
    axes.fill_between(range(len(mean)), mean - ci95, mean + ci95, alpha=0.25)
    axes.set(xlabel="adaptation step", ylabel=f"test {metric}")
    axes.locator_params(axis="x", integer=True)
    return _png(figure)


def reliability(points: Rows, *, categorical: bool) -> bytes:
    """How often predictions are right, against how often they claim to be."""
    figure, (axes,) = _figure(1)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.plot(*_columns(points, "stated", "observed"), marker="o")
    stated, observed = ("confidence", "accuracy") if categorical else ("interval level", "coverage")
    axes.set(xlabel=stated, ylabel=f"test {observed}")
    return _png(figure)


def fits(episodes: Episode, outputs: np.ndarray, half_widths: np.ndarray) -> bytes:
    """For a few one-dimensional tasks: the truth, the support set, the fit and its 90% interval."""
    figure, panels = _figure(len(half_widths), sharey=True)
    for index, axes in enumerate(panels):
        x, fit, half = (
            values[index, :, 0] for values in (episodes.query.inputs, outputs, half_widths)
        )
        axes.plot(x, episodes.query.targets[index], color="grey", linestyle="--", label="truth")
        axes.plot(x, fit, label="fit")
        axes.fill_between(x, fit - half, fit + half, alpha=0.25, label="90% interval")
        support = episodes.support
        axes.plot(support.inputs[index], support.targets[index], "k.", label="support")
    panels[0].legend(loc="upper left")
    return _png(figure)


def _columns(rows: Rows, *names: str) -> list[np.ndarray]:
    return [np.array([row[name] for row in rows]) for name in names]


def _figure(panels: int, *, sharey: bool = False) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # Slow to import, and needed only at the end of a run.

    figure = Figure(figsize=(1 + 3.4 * panels, 3.4))
    # Fixed margins, because a layout engine would take most of a sweep member's time.
    margin = 0.8 / figure.get_figwidth()
    spacing = {"left": margin, "right": 1 - margin / 4, "bottom": 0.15, "top": 0.95}
    spacing["wspace"] = 0.05 if sharey else 0.3
    row = figure.subplots(1, panels, squeeze=False, sharey=sharey, gridspec_kw=spacing)[0]
    for axes in row:
        axes.locator_params(nbins=4)  # Most of the time goes on ticks.
    return figure, row


def _png(figure: Any) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return png.getvalue()
