"""Every plot, for a run's folder as PNG and for the page as SVG.

A plot is a function that draws on the axes that it is given last. Users' names stay out of them:
on the page, the table beside them is the legend.
"""

import collections
import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from metaprox.core import Episode
from metaprox.reinforcement import Returns
from metaprox.store.folder import Json

Axes = Any  # Matplotlib is slow to import, so only `render` does.
Plot = Callable[[Axes], None]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")
GREY = "#c3c9d1"
TRAINING_METRICS = ("query_loss", "support_loss", "query_return", "support_return")
_STYLE: Any = {
    "svg.hashsalt": "metaprox",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "grid.color": "#eceff3",
    "xtick.bottom": False,
    "ytick.left": False,
    **dict.fromkeys(["axes.labelcolor", "xtick.color", "ytick.color"], "#4a5563"),
}


def render(*plots: Plot, form: str = "png") -> bytes:
    """The plots side by side, as a `png` or `svg` file."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    file, count = io.BytesIO(), len(plots)
    # Fixed margins and few ticks, or drawing would take most of a sweep member's time.
    margins = {"left": 0.15 / count, "right": 1 - 0.03 / count, "bottom": 0.16, "top": 0.96}
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(4.6 * count, 3), dpi=100)
        row = figure.subplots(1, count, squeeze=False, gridspec_kw=margins | {"wspace": 0.22})[0]
        for plot, axes in zip(plots, row, strict=True):
            axes.locator_params(nbins=4)
            plot(axes)
        options: Any = {"pil_kwargs": {"compress_level": 1}} if form == "png" else {}
        figure.savefig(file, format=form, metadata={"Date": None}, **options)
    return file.getvalue()


def learning(settings: Sequence[Sequence[Sequence[Json]]], *, leading: int = 1) -> dict[str, Plot]:
    """By title, the training loss and the validation score against the outer step, where logged.

    Args:
        settings: For each setting, best first, each seed's rows of metrics.
        leading: How many of them set the scale, which one on its way to diverging would ruin.
    """
    logged = {name for seeds in settings for rows in seeds for row in rows for name in row}
    scores = {name for name in logged if name.startswith("validation_")} - {"validation_ci95"}
    titles = {next((name for name in TRAINING_METRICS if name in logged), ""): "Training"}
    titles |= dict.fromkeys(sorted(scores), "Validation")

    def plot(name: str, ci95: str) -> Plot:
        bands = [_band_of(seeds, name, ci95) for seeds in settings]
        return partial(_curves, bands, "outer step", name.replace("_", " "), leading=leading)

    return {
        title: plot(name, f"{title.lower()}_ci95")
        for name, title in titles.items()
        if name in logged
    }


def testing(tests: Sequence[Json]) -> dict[str, Plot]:
    """By title, reliability and the score against the adaptation step, from each seed's test."""
    plots: dict[str, Plot] = {}
    if tests[0]["adaptation_curve"]:
        curves = (enumerate(test["adaptation_curve"]) for test in tests)
        bands = [_band_of([[{"step": step} | at for step, at in curve] for curve in curves])]
        plots["Adaptation"] = partial(
            _curves, bands, "adaptation step", f"test {tests[0]['metric']}"
        )
    if tests[0].get("reliability"):
        plots["Reliability"] = partial(_reliability, tests)
    return plots


def fits(episodes: Episode, outputs: np.ndarray, half_widths: np.ndarray) -> list[Plot]:
    """For a few one-dimensional tasks: the truth, the support set, the fit and its 90% interval."""
    support, query = episodes.support, episodes.query

    def plot(task: int, axes: Axes) -> None:
        x, fit, half = (values[task, :, 0] for values in (query.inputs, outputs, half_widths))
        axes.plot(x, query.targets[task], color="grey", linestyle="--", label="truth")
        axes.plot(x, fit, color=COLOURS[0], label="fit")
        axes.fill_between(x, fit - half, fit + half, alpha=0.16, label="90% interval")
        axes.plot(support.inputs[task], support.targets[task], "k.", label="support")
        if task:
            axes.sharey(axes.figure.axes[0])
        else:
            axes.legend(loc="upper left")

    return [partial(plot, task) for task in range(len(half_widths))]


def trajectories(before: Returns, after: Returns) -> list[Plot]:
    """For a few tasks, the first two entries of the observations before and after adaptation."""

    def plot(task: int, axes: Axes) -> None:
        for label, stage, colour in (("before", before, GREY), ("after", after, COLOURS[0])):
            # Of observations with one entry, that is drawn against the step.
            paths = np.moveaxis(stage.paths[task], -1, 0)
            axes.plot(*paths, color=colour, linewidth=0.9)[0].set_label(f"{label} adaptation")
        if after.goals is not None:
            axes.plot(*after.goals[task], "*", color=COLOURS[1], markersize=12, label="goal")
        axes.set_xlabel(f"return {before.scores[task]:.3g}, then {after.scores[task]:.3g}")
        if not task:
            axes.legend()

    return [partial(plot, task) for task in range(min(len(after.scores), 4))]


def band(seeds: Iterable[Iterable[Sequence[float]]]) -> np.ndarray:
    """From each seed's (x, y) points to `[4, points]`: x, and the mean, least and greatest y."""
    at = collections.defaultdict(list)
    for points in seeds:
        for x, y in points:
            at[x].append(y)
    return np.reshape([(x, np.mean(y), min(y), max(y)) for x, y in sorted(at.items())], (-1, 4)).T


def _band_of(seeds: Sequence[Sequence[Json]], name: str = "mean", ci95: str = "ci95") -> np.ndarray:
    """From the lowest seed to the highest; for a single seed, its 95% interval."""
    signs = (-1, 1) if len(seeds) == 1 else (0,)
    return band(
        [(row["step"], row[name] + sign * row.get(ci95, 0)) for row in rows if name in row]
        for rows in seeds
        for sign in signs
    )


def _curves(
    bands: Sequence[np.ndarray], across: str, up: str, axes: Axes, *, leading: int = 1
) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    shown = np.concatenate([values[2:].ravel() for values in bands[:leading]])
    if "accuracy" in up:
        axes.set_ylabel(f"{up} (%)")
        axes.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}")
    elif shown.size and 0 < 10 * shown.min() < shown.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_yticks([float(f"{y:.1g}") for y in np.geomspace(shown.min(), shown.max(), 4)])
        axes.minorticks_off()
    for rank, (x, mean, low, high) in enumerate(bands):
        if rank == leading and shown.size:
            axes.set_ylim(axes.get_ylim())
        if rank >= len(COLOURS):
            axes.plot(x, mean, color=GREY, linewidth=0.8)
            continue
        line, colour, width = "o-" if len(x) < 20 else "-", COLOURS[rank], 1.2 if rank else 2.0
        axes.plot(x, mean, line, color=colour, linewidth=width, markersize=3, zorder=10 - rank)
        axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)


def _reliability(tests: Sequence[Json], axes: Axes) -> None:
    """How often predictions are right, against how often they claim to be."""
    classifies = tests[0]["metric"] == "accuracy"
    stated, observed = ("confidence", "accuracy") if classifies else ("interval level", "coverage")
    axes.set(xlabel=stated, ylabel=f"test {observed}")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    for test in tests:
        points = [(point["stated"], point["observed"]) for point in test["reliability"]]
        axes.plot(*np.transpose(points), "o-", color=COLOURS[0], linewidth=1.2, markersize=3)
