"""A run or a sweep as CSV, Markdown, LaTeX and one HTML page."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from metaprox.errors import InputError
from metaprox.reports.formats import markdown
from metaprox.reports.reading import FilePath, read_runs
from metaprox.reports.selection import contests
from metaprox.reports.summary import Section, count_members, summarise


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """A report that has been written to `folder`. As a string, it is the winners' test scores."""

    folder: Path
    status: str
    sections: Sequence[Section]

    def __str__(self) -> str:
        parts = [self.status]
        for section in self.sections:
            if section.test:
                parts += [f"{section.title}\n{section.test.text()}", "\n".join(section.notes)]
        return "\n\n".join([*parts, f"The whole report: {self.folder / 'report.html'}"])


def report(workdir: FilePath, *, output: FilePath | None = None, by: Sequence[str] = ()) -> Report:
    """Chooses a sweep's winner on validation, and writes the report of it or of a single run.

    The files are `report.html`, `report.md`, `report.tex`, `members.csv` and `curves.csv`.

    Args:
        workdir: A run, or a sweep at any stage.
        output: The folder to write to; by default `report` inside `workdir`.
        by: Keys of the grid, such as `learner.name`, of which each value gets its own winner.
    """
    # pandas and matplotlib are slow to import, and `compare` does without them.
    from metaprox.datasets.tables import write_csv
    from metaprox.reports import tidy

    runs, workdir = read_runs(workdir), Path(workdir).expanduser()
    found = contests(runs, by=by)
    folder = Path(output).expanduser() if output else workdir / "report"
    made = Report(folder=folder, status=count_members(runs), sections=list(map(summarise, found)))
    name = workdir.resolve().name
    texts = {
        "report.html": _page(name, made),
        "report.md": "\n\n".join(_markdown(name, made)) + "\n",
        "report.tex": "\n\n".join(_latex(made)) + "\n",
    }
    write_csv(tidy.members_frame(runs, found), folder / "members.csv")
    write_csv(tidy.curves_frame(runs), folder / "curves.csv")
    for file, text in texts.items():
        try:
            (folder / file).write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise InputError(f"Cannot write {folder / file}: {error.strerror}.") from None
    return made


def _markdown(name: str, made: Report) -> Iterator[str]:
    yield from (f"# {markdown(name)}", made.status)
    for section in made.sections:
        yield f"## {markdown(section.title)}"
        if section.test:
            yield section.test.markdown()
        yield from map(markdown, section.notes)
        if section.validation:
            yield section.validation.markdown()


def _latex(made: Report) -> Iterator[str]:
    yield rf"% Needs \usepackage{{booktabs}}. {made.status}"
    for section in made.sections:
        if section.test:
            yield section.test.latex(caption=" ".join([f"{section.title}.", *section.notes]))
        if section.validation:
            yield section.validation.latex(caption=made.status)


def _page(name: str, made: Report) -> str:
    import jinja2

    from metaprox.reports import curves
    from metaprox.reports.heat_map import heat_map

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaprox.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = [(s, heat_map(s.contest), curves.plots(s.contest)) for s in made.sections]
    return environment.get_template("page.html").render(
        name=name, status=made.status, sections=sections, colours=curves.COLOURS, grey=curves.GREY
    )
