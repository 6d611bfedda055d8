"""Draws one group's fit."""

import pandas as pd
from matplotlib.axes import Axes

from metaprox.errors import InputError, require_choice


def plot_group(
    frame: pd.DataFrame,
    support: pd.DataFrame | None,
    *,
    x: str,
    target: str,
    group: str,
    level: float,
    ax: Axes | None,
) -> Axes:
    """Plots the predictions in `frame` against its column `x`, on `ax` or in a new figure."""
    require_choice("x", x, list(frame))
    names = _groups(frame, group).unique()
    if len(names) > 1:
        raise InputError(f"A plot shows one group, but the rows have {len(names):,}.")
    if ax is None:
        from matplotlib import pyplot  # It picks a backend, which a caller's own axes have.

        ax = pyplot.subplots()[1]
    frame = frame.reset_index(drop=True).sort_values(x)
    if f"{target}_mean" in frame:
        (line,) = ax.plot(frame[x], frame[f"{target}_mean"], label="mean")
        ends = frame[f"{target}_lower"], frame[f"{target}_upper"]
        ax.fill_between(frame[x], *ends, color=line.get_color(), alpha=0.2, label=f"{level:.0%}")
        if target in frame:
            ax.scatter(frame[x], frame[target], marker="x", color="grey", label="true")
        if support is not None:
            own = support[_groups(support, group).isin([*names, ""]) | ("" in names)]
            ax.scatter(own[x], own[target], color="black", label="support")
    else:
        for name in (name for name in frame if name.startswith(f"{target}_p_")):
            ax.plot(frame[x], frame[name], label=f"P({name.removeprefix(f'{target}_p_')})")
        ax.set_ylim(0, 1)
    legend = ax.legend()
    ax.set(xlabel=x, ylabel=target, title=names[0])
    for text in (ax.xaxis.label, ax.yaxis.label, ax.title, *legend.get_texts()):
        text.set_parse_math(False)  # A name with dollar signs is not a formula.
    return ax


def _groups(rows: pd.DataFrame, name: str) -> pd.Index:
    """Each row's group as text, which is empty where none is named."""
    if name in rows.index.names and name not in rows:
        return rows.index.get_level_values(name).astype(str)
    return pd.Index(rows.get(name, [""] * len(rows))).astype(str)
