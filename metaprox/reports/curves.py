"""The page's plots, as SVG. Users' names stay out of them: the table beside them is the legend."""

import base64
import collections
import dataclasses
import io
from collections.abc import Iterable, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from metaprox.reports.reading import Json
from metaprox.reports.selection import Contest, Setting

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")
GREY = "#c3c9d1"
_MOST_CURVES = 30
_STYLE = {
    "svg.hashsalt": "metaprox",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.labelcolor": "#4a5563",
    "grid.color": "#eceff3",
    "xtick.color": "#4a5563",
    "ytick.color": "#4a5563",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plot:
    """A picture as a `data:` address, with its `title`."""

    title: str
    address: str


def band(seeds: Iterable[Iterable[tuple[float, float]]]) -> np.ndarray:
    """From each seed's (x, y) points to `[4, points]`: x, and the mean, least and greatest y."""
    at = collections.defaultdict(list)
    for points in seeds:
        for x, y in points:
            at[x].append(y)
    return np.reshape([(x, np.mean(y), min(y), max(y)) for x, y in sorted(at.items())], (-1, 4)).T


def plots(contest: Contest) -> list[Plot]:
    """Training and validation for the best settings; adaptation and reliability for the winner."""
    settings, found = contest.settings[:_MOST_CURVES], []
    logged = {name for s in settings for run in s.runs for row in run.rows for name in row}
    loss = "query_loss" if "query_loss" in logged else "support_loss"
    leading = sum(bool(setting.finished) for setting in settings[: len(COLOURS)]) or len(COLOURS)
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        for name in sorted(logged & {"validation_accuracy", "validation_mse", loss}, reverse=True):
            title = "Training" if name == loss else "Validation"
            bands = [_logged(setting, name) for setting in settings]
            axes = _curves(bands, "outer step", name.replace("_", " "), leading=leading)
            found.append(_plot(title, axes))
        if winner := contest.winner:
            details = [run.details for run in winner.finished]
            if details[0]["adaptation_curve"]:
                means = ([point["mean"] for point in each["adaptation_curve"]] for each in details)
                label = f"test {details[0]['metric']}"
                axes = _curves([band(map(enumerate, means))], "adaptation step", label)
                found.append(_plot("Adaptation", axes))
            found.append(_plot("Reliability", _reliability(details)))
    return found


def _logged(setting: Setting, name: str) -> np.ndarray:
    """Finished seeds where there are any, so that the mean does not jump where a seed stops."""
    runs = setting.finished or setting.runs
    return band([(row["step"], row[name]) for row in run.rows if name in row] for run in runs)


def _curves(bands: Sequence[np.ndarray], across: str, up: str, *, leading: int = 1) -> Axes:
    """The `leading` bands set the scale, which one on its way to diverging would ruin."""
    axes = _axes(across, up)
    shown = np.concatenate([values[2:].ravel() for values in bands[:leading]])
    if "accuracy" not in up and shown.size and 0 < 10 * shown.min() < shown.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    for rank, (x, mean, low, high) in enumerate(bands):
        if rank == leading and shown.size:
            axes.set_ylim(axes.get_ylim())
        if rank >= len(COLOURS):
            axes.plot(x, mean, color=GREY, linewidth=0.8)
            continue
        line, colour, width = "o-" if len(x) < 20 else "-", COLOURS[rank], 1.2 if rank else 2.0
        axes.plot(x, mean, line, color=colour, linewidth=width, markersize=3, zorder=10 - rank)
        axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return axes


def _reliability(details: Sequence[Json]) -> Axes:
    classifies = details[0]["metric"] == "accuracy"
    labels = ("confidence", "test accuracy") if classifies else ("interval level", "test coverage")
    axes = _axes(*labels)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    for each in details:
        points = [(point["stated"], point["observed"]) for point in each["reliability"]]
        axes.plot(*np.transpose(points), "o-", color=COLOURS[0], linewidth=1.2, markersize=3)
    return axes


def _axes(across: str, up: str) -> Axes:
    margins = {"left": 0.14, "right": 0.97, "bottom": 0.16, "top": 0.96}
    axes = Figure(figsize=(5, 3)).subplots(gridspec_kw=margins)
    axes.set(xlabel=across, ylabel=up)
    axes.tick_params(which="both", length=0)
    return axes


def _plot(title: str, axes: Axes) -> Plot:
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Plot(title=title, address=f"data:image/svg+xml;base64,{encoded}")
