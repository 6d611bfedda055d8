"""What a study writes: a section of Markdown, and perhaps a plot."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from metaprox.reports import markdown_table
from study.claims import FAILED, HELD, Claim
from study.lab import Lab
from study.measurements import Measurement

NAMES = {
    "matching_nets": "Matching Nets",
    "meta_lstm": "LSTM meta-learner",
    "maml": "MAML",
    "fomaml": "FOMAML",
    "reptile": "Reptile",
    "abml": "ABML",
    "bmaml": "BMAML",
    "platipus": "PLATIPUS",
    "stoch_lwta_ml": "StochLWTA-ML",
    "minibatch_prox": "MinibatchProx",
}


class Page:
    """Collects text, tables and claims under a `title`. Claims come last, in one table."""

    def __init__(self, lab: Lab, title: str, method: str) -> None:
        self._lab, self._title, self._parts = lab, title, [f"## {title}", method.strip()]
        self._claims: list[tuple[str, str, str]] = []
        self._figure: Figure | None = None

    def text(self, paragraph: str) -> None:
        """Adds a paragraph."""
        self._parts.append(paragraph)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Adds a table, whose cells are Markdown."""
        self._parts.append(markdown_table(header, rows, markup=True))

    def panels(self, count: int) -> Any:
        """The axes of the page's one plot, side by side."""
        self._figure = Figure(figsize=(0.6 + 3.6 * count, 3.2), layout="constrained")
        return self._figure.subplots(1, count, squeeze=False)[0]

    def claim(self, claim: Claim) -> None:
        """Adds a claim about trained models."""
        verdict = claim.verdict(published_budget=self._lab.published)
        self._claims.append((claim.text, claim.evidence(), verdict))

    def theorem(self, statement: str, evidence: str, holds: bool) -> None:
        """Adds a claim of the theory, which needs neither a baseline nor an interval."""
        self._claims.append((statement, evidence, HELD if holds else FAILED))

    def markdown(self, picture: str) -> str:
        """The section, whose plot is `figures/{picture}`. Without any result, it only says so."""
        if self._is_empty():
            return "\n\n".join([*self._parts[:2], "Not run.\n"])
        parts = self._parts + [f"![{self._title}](figures/{picture})"] * self._has_plot()
        if self._claims:
            parts.append(markdown_table(("Claim", "Found", "Verdict"), self._claims, markup=True))
        return "\n\n".join(parts) + "\n"

    def save_plot(self, path: Path) -> None:
        """Writes the plot, if there is one."""
        if self._figure and self._has_plot():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._figure.savefig(path, dpi=90, metadata={"Software": None})

    def _is_empty(self) -> bool:
        return bool(self._lab.missing) and not self._lab.found

    def _has_plot(self) -> bool:
        panels = self._figure.axes if self._figure else []
        return any(axes.lines for axes in panels)


def plot_scores(axes: Any, scores: Mapping[Any, Measurement], label: str | None = None) -> None:
    """Draws the mean of each score that exists, against its key."""
    if means := {x: each.score.mean for x, each in scores.items() if each.is_scored}:
        axes.plot(list(means), list(means.values()), marker="o", label=label)


def figures(published: Iterable[float], style: str = ".2f") -> str:
    """Published figures, as one cell."""
    return " / ".join(format(figure, style) for figure in published)


def with_median(error: Measurement) -> str:
    """A mean error over tasks, which a few of them dominate, and the median in brackets."""
    return f"{error} ({median})" if (median := error.entry("median", ".3f")) else str(error)
