"""Validation scores over two keys of a grid."""

import dataclasses
from collections.abc import Sequence

from metaprox.reports.phrases import amount, grid_value
from metaprox.reports.selection import Contest, Setting, ranks


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """A score and its `shade`, which is 1 for the best; or why there is no score."""

    text: str
    shade: float = 0
    winner: bool = False
    note: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeatMap:
    """`rows` of cells, by the value of the key `down`, for the `columns` of the key `across`.

    `down` is empty for a grid of one key. A cell shows its best setting of the `hidden` keys.
    """

    across: str
    down: str
    hidden: Sequence[str]
    columns: Sequence[str]
    rows: dict[str, list[Cell]]


def heat_map(contest: Contest) -> HeatMap | None:
    """The map of the two keys with the most values, if there is a choice and a score."""
    axes = {key: list(map(grid_value, v)) for key, v in contest.axes.items() if len(v) > 1}
    if not axes or not contest.winner:
        return None
    across, *others = sorted(axes, key=lambda key: -len(axes[key]))
    down = others[0] if others else ""
    best: dict[tuple[str, str], Setting] = {}
    for setting in contest.settings:
        place = grid_value(setting.values.get(down, "")), grid_value(setting.values[across])
        best.setdefault(place, setting)
    # Shaded by rank, because one nearly diverged cell would leave all the others one colour.
    ranked = ranks(contest.settings)
    levels = sorted({ranked[setting] for setting in best.values() if setting.finished})

    def cell(setting: Setting | None) -> Cell:
        if setting is None:
            return Cell(text="")
        if not setting.finished:
            return Cell(text="diverged" if setting.having("diverged") else "missing")
        done = len(setting.finished)
        return Cell(
            text=amount(setting.metric, setting.validation),
            shade=1 - levels.index(ranked[setting]) / len(levels),
            winner=setting is contest.winner,
            note=f"{done} of {len(setting.runs)} seeds" if done < len(setting.runs) else "",
        )

    rows = {
        row: [cell(best.get((row, column))) for column in axes[across]]
        for row in axes.get(down, [""])
    }
    return HeatMap(across=across, down=down, hidden=others[1:], columns=axes[across], rows=rows)
