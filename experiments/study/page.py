"""What a study writes: a section of Markdown, with verdicts on its claims and perhaps a plot."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from metaprox.reports import Contest, markdown_table
from study.rows import RESULTS, Pair, Row, gain, path_of

FIGURES = RESULTS.parents[1] / "docs" / "figures"
NAMES = {
    "matching_nets": "Matching Nets",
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

    def __init__(self, title: str, method: str) -> None:
        self.title, self._parts = title, [f"## {title}", method]
        self.claims: list[tuple[str, str, str]] = []
        self.figure: Figure | None = None

    def text(self, paragraph: str) -> None:
        """Adds a paragraph."""
        self._parts.append(paragraph)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Adds a table, whose cells are Markdown."""
        self._parts.append(markdown_table(header, rows, markup=True))

    def panels(self, count: int) -> Any:
        """The axes of the page's one plot, side by side."""
        self.figure = Figure(figsize=(0.6 + 3.6 * count, 3.2), layout="constrained")
        return self.figure.subplots(1, count, squeeze=False)[0]

    def claim(
        self,
        text: str,
        *pairs: Pair,
        baselines: Iterable[tuple[Row, float]] = (),
        threshold: float = 0.0,
        less: bool = False,
    ) -> None:
        """Adds the claim that the `gain` of the pairs is more than a threshold, or `less`.

        Unless each of the `baselines` is near its published figure, the runs are not good enough to
        test the paper, and the claim gets no verdict.
        """
        if not (found := gain(*pairs)):
            verdict = "diverged"
        elif not all(_is_near(row, published) for row, published in baselines):
            verdict = "short run"
        elif pairs[0][0].finished < 3:
            verdict = "too few seeds"
        elif abs(found.mean - threshold) <= found.ci95:
            verdict = "could not be told"
        else:
            verdict = "held" if (found.mean < threshold) == less else "did not hold"
        self.claims.append((text, signed_gain(*pairs), verdict))

    def theorem(self, statement: str, evidence: str, holds: bool) -> None:
        """Adds a claim of the theory, which needs neither a baseline nor an interval."""
        self.claims.append((statement, evidence, "held" if holds else "did not hold"))

    def markdown(self, name: str) -> str:
        """The section of the study with this name."""
        parts = self._parts + [f"![{self.title}](figures/{picture_of(name)})"] * bool(self.figure)
        if self.claims:
            parts.append(markdown_table(("Claim", "Found", "Verdict"), self.claims, markup=True))
        return "\n\n".join(parts) + "\n"


def write(page: Page, name: str) -> str:
    """Writes a page and its plot, and returns the text."""
    path_of(name, ".md").write_text(text := page.markdown(name), encoding="utf-8")
    if page.figure:
        page.figure.savefig(FIGURES / picture_of(name), dpi=90, metadata={"Software": None})
    return text


def picture_of(name: str) -> str:
    """The file of a study's plot."""
    return f"{name.replace('.', '-')}.png"


def best_on_validation(rivals: Iterable[Row]) -> Row:
    """The rival that a claim to beat them all is held against.

    Choosing it on the test episodes would give the claim one chance to fail for each rival.
    """
    return min(rivals := list(rivals), key=Contest(rivals).rank)


def signed_gain(*pairs: Pair) -> str:
    """The `gain` and its interval, both up to the interval's second significant digit."""
    if not (found := gain(*pairs)):
        return ""
    digits = max(1 - math.floor(math.log10(found.ci95)), 0) if found.ci95 > 1e-6 else 2
    return f"{found.mean:+z.{digits}f} ± {found.ci95:.{digits}f}"


def plot_scores(axes: Any, rows: Mapping[Any, Row], label: str) -> None:
    """Draws the mean of each row against its key."""
    means = {x: row.score.mean for x, row in rows.items() if not row.diverged}
    axes.plot(list(means), list(means.values()), marker="o", label=label)


def figures(published: Iterable[float], style: str = ".2f") -> str:
    """Published figures, as one cell."""
    return " / ".join(format(figure, style) for figure in published)


def with_median(error: Row) -> str:
    """A mean error over tasks, which a few of them dominate, and the median in brackets."""
    return f"{error} ({median})" if (median := error.average("median", ".3f")) else str(error)


def _is_near(row: Row, published: float) -> bool:
    """Whether it is at most 5 points below a published accuracy, or twice a published error."""
    if row.diverged:
        return False
    mean = row.score.mean
    return mean >= published - 5 if row.metric == "accuracy" else mean <= 2 * published
