"""A run or a sweep as CSV, Markdown, LaTeX and one HTML page."""

import base64
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from metaprox.errors import InputError
from metaprox.reports import plots
from metaprox.reports.formats import Table, markdown
from metaprox.reports.heat_map import heat_map
from metaprox.reports.reading import FilePath, read_runs
from metaprox.reports.selection import Contest, contests
from metaprox.reports.summary import Section, count_members

_MOST_CURVES = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """A report that has been written.

    Attributes:
        folder: Where its files are.
        summary: What `metaprox report` prints: how the members stand, and the winners' scores.
    """

    folder: Path
    summary: str


def report(
    workdir: FilePath, *, output: FilePath | None = None, by: str | Sequence[str] = ()
) -> Report:
    """Chooses a sweep's winner on validation, and writes the report of it or of a single run.

    The files are `report.html`, `report.md`, `report.tex`, `members.csv` and `curves.csv`.

    Args:
        workdir: A run, or a sweep at any stage.
        output: The folder to write to; by default `report` inside `workdir`.
        by: Keys of the grid, such as `learner.name`, of which each value gets its own winner.

    Returns:
        The folder of the files, and a summary to print.

    Raises:
        InputError: `workdir` is neither a run nor a sweep, or the files cannot be written.
    """
    # pandas is slow to import, and `compare` does without it.
    from metaprox.datasets.tables.writing import write_csv
    from metaprox.reports import tidy

    runs, workdir = read_runs(workdir), Path(workdir).expanduser()
    found = contests(runs, by=[by] if isinstance(by, str) else by)
    folder = Path(output).expanduser() if output else workdir / "report"
    name, status = workdir.resolve().name, count_members(runs)
    sections = list(map(Section, found))
    tables = [table for s in sections for table in (s.test, s.validation) if table]
    parts = {
        "report.html": [_page(name, status, sections)],
        "report.md": [f"# {markdown(name)}", status, *map(Table.markdown, tables)],
        "report.tex": [rf"% Needs \usepackage{{booktabs}}. {status}", *map(Table.latex, tables)],
    }
    write_csv(tidy.members_frame(runs, found), folder / "members.csv")
    write_csv(tidy.curves_frame(runs), folder / "curves.csv")
    for file, texts in parts.items():
        try:
            (folder / file).write_text("\n\n".join(texts) + "\n", "utf-8", "backslashreplace")
        except OSError as error:
            raise InputError(f"Cannot write {folder / file}: {error.strerror}.") from None
    scores = [section.test.text() for section in sections if section.test]
    summary = [status, *scores, f"The whole report: {folder / 'report.html'}"]
    return Report(folder=folder, summary="\n\n".join(summary))


def _page(name: str, status: str, sections: Sequence[Section]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaprox.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawn = [(s, heat_map(s.contest), _pictures(s.contest)) for s in sections]
    return environment.get_template("page.html").render(
        name=name, status=status, sections=drawn, colours=plots.COLOURS, grey=plots.GREY
    )


def _pictures(contest: Contest) -> dict[str, str]:
    """By title, in base 64: the best settings' learning, and the winner's test."""
    settings = contest.settings[:_MOST_CURVES]
    # Finished seeds where there are any, so that the mean does not jump where a seed stops.
    rows = [[run.rows for run in setting.finished or setting.runs] for setting in settings]
    finished = sum(bool(setting.finished) for setting in settings) or len(settings)
    found = plots.learning(rows, leading=min(finished, len(plots.COLOURS)))
    if contest.winner:
        found |= plots.testing([run.results for run in contest.winner.finished])
    return {
        title: base64.b64encode(plots.render(plot, form="svg")).decode()
        for title, plot in found.items()
    }
