"""A run, a sweep or a folder of them as CSV, Markdown, LaTeX and one HTML page."""

import base64
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from metaprox.reports import plots
from metaprox.reports.cells import columns
from metaprox.reports.finding import find_runs
from metaprox.reports.formats import Bold, Table, markdown
from metaprox.reports.heat_map import heat_map
from metaprox.reports.latex import latex
from metaprox.reports.overview import overview
from metaprox.reports.selection import Contest, contests, require_keys
from metaprox.reports.summary import Section, standing
from metaprox.store.folder import FilePath
from metaprox.store.outputs import write_outputs

_MOST_CURVES = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """A report that has been written.

    Attributes:
        folder: Where its files are.
        summary: What `metaprox report` prints: how the runs stand, and the chosen ones' scores.
    """

    folder: Path
    summary: str


def report(
    workdir: FilePath,
    *,
    output: FilePath | None = None,
    by: str | Sequence[str] = (),
    reference: str | None = None,
) -> Report:
    """Writes the report of a run, a sweep or a folder of them, choosing on validation alone.

    A folder gets a table of methods by test conditions, and so does a run or a sweep that has
    several of either. The files are `report.html`, `report.md`, `report.tex`, `table.csv`,
    `members.csv` and `curves.csv`.

    Args:
        workdir: A run, a sweep, or a folder that holds them at any depth; at any stage.
        output: The folder to write to; by default `report` inside `workdir`.
        by: Config keys, such as `model.activation`, of which each value gets its own winner.
        reference: The row that differences are taken from; by default the best on validation.

    Returns:
        The folder of the files, and a summary to print.

    Raises:
        InputError: `workdir` holds no run, `by` or `reference` names nothing in it, or one of the
            files exists and is not as metaprox wrote it. Nothing has been written.
        RunError: The files cannot be written.
    """
    # pandas is slow to import, and `compare` does without it.
    from metaprox.datasets.tables.writing import csv_bytes
    from metaprox.reports import tidy

    workdir, by = Path(workdir).expanduser(), [by] if isinstance(by, str) else by
    runs, name = find_runs(workdir), workdir.resolve().name
    names = [name if run.path == workdir else os.path.relpath(run.path, workdir) for run in runs]
    is_folder = not any((workdir / file).exists() for file in ("run.json", "sweep.json"))
    require_keys(runs, by)
    table = columns(runs, by=by, reference=reference)
    tuned = [cell.contest for column in table for cell in column.cells.values()]
    main = overview(table) if is_folder or len(tuned) > 1 else []
    sections = [] if is_folder else list(map(Section, contests(runs, by=by)))
    status = standing(runs, names, folder=is_folder)

    tables = main + [each for s in sections for each in (s.test, s.validation) if each]
    comment = " ".join(" ".join(status).split())
    parts = {
        "report.html": [_page(name, status, main, sections)],
        "report.md": [f"# {markdown(name)}", *map(markdown, status), *map(Table.markdown, tables)],
        "report.tex": [rf"% Needs \usepackage{{booktabs}}. {comment}", *map(latex, tables)],
    }
    folder = Path(output).expanduser() if output else workdir / "report"
    named = dict(zip(runs, names, strict=True))
    chosen = [section.contest for section in sections] or tuned
    files = {
        "members.csv": csv_bytes(tidy.members_frame(named, chosen)),
        "curves.csv": csv_bytes(tidy.curves_frame(named)),
        "table.csv": csv_bytes(tidy.table_frame(table)),
    }
    for file, texts in parts.items():
        files[file] = ("\n\n".join(texts) + "\n").encode(errors="backslashreplace")
    write_outputs({folder / file: contents for file, contents in files.items()})
    printed = main + [section.test for section in sections if section.test]
    last = f"The whole report: {folder / 'report.html'}"
    summary = ["\n".join(status), *map(Table.text, printed), last]
    return Report(folder=folder, summary="\n\n".join(summary))


def _page(
    name: str, status: Sequence[str], main: Sequence[Table], sections: Sequence[Section]
) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaprox.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    drawn = [(s, heat_map(s.contest), _pictures(s.contest)) for s in sections]
    return environment.get_template("page.html").render(
        name=name, status=status, main=main, sections=drawn, colours=plots.COLOURS, grey=plots.GREY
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
