"""What a study writes: a section of Markdown, and perhaps a plot."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from study.scores import Gain, above, all_of


class Page:
    """Collects text, tables and claims under a `title`. Claims come last, in one table."""

    def __init__(self, title: str, method: str) -> None:
        self._parts = [f"## {title}", method.strip()]
        self._claims: list[tuple[str, str, str]] = []
        self._figure: Figure | None = None

    def text(self, paragraph: str) -> None:
        """Adds a paragraph."""
        self._parts.append(paragraph)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Adds a table."""
        lines = [header, ["---"] * len(header), *rows]
        self._parts.append("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines))

    def panels(self, count: int) -> Any:
        """The axes of the page's one plot, side by side."""
        self._figure = Figure(figsize=(0.6 + 3.6 * count, 3.2), layout="constrained")
        return self._figure.subplots(1, count, squeeze=False)[0]

    def claim(self, claim: str, evidence: str, verdict: str) -> None:
        """Adds a claim of the paper, what was found, and the verdict."""
        self._claims.append((claim, evidence, f"**{verdict}**"))

    def claim_gains(
        self,
        claim: str,
        gains: Mapping[str, Gain | None],
        judge: Callable[[Gain | None], str] = above,
    ) -> None:
        """Adds a claim that holds if `judge` finds that each of `gains` bears it out."""
        evidence = "; ".join(f"{name} {found}" for name, found in gains.items() if found)
        self.claim(claim, evidence, all_of([judge(found) for found in gains.values()]))

    def write(self, path: Path) -> None:
        """Writes `path`, and the plot beside it."""
        if self._figure:
            picture = path.with_suffix(".png")
            self._figure.savefig(picture, dpi=90, metadata={"Software": None})
            self.text(f"![{self._parts[0].removeprefix('## ')}]({picture.name})")
        if self._claims:
            self.table(("Claim", "Found", "Verdict"), self._claims)
        path.write_text("\n\n".join(self._parts) + "\n", encoding="utf-8")
