"""A run, a sweep or a folder of them as CSV, Markdown, LaTeX and one HTML page."""

import base64
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from metaprox.datasets.tables.writing import csv_bytes
from metaprox.errors import InputError, list_some, spoken
from metaprox.reports import plots
from metaprox.reports.choosing import (
    Contest,
    count_statuses,
    method_columns,
    require_keys,
    sweep_contests,
)
from metaprox.reports.formats import Bold, TextTable, markdown
from metaprox.reports.frame import TEST_SCORES, read_results
from metaprox.reports.method_tables import method_frame, method_tables
from metaprox.reports.phrases import grid_value
from metaprox.reports.sweep_tables import Section
from metaprox.store.buckets import local
from metaprox.store.folder import FilePath
from metaprox.store.outputs import write_outputs

_MOST_CURVES = 30
_MEMBER_COLUMNS = [
    *("status", "winner", "validation_mean", "validation_ci95", *TEST_SCORES),
    *("dataset", "method", "metric", "ways", "shots", "queries", "episodes", "protocol"),
    *("parameters", "step", "checkpoint_step", "train_seconds", "device", "data_fingerprint"),
    "diverged_at",
]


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
    workdir, by = local(workdir), [by] if isinstance(by, str) else by
    results, name = read_results(workdir), workdir.resolve().name
    runs = results.loc[list(results.latest)]
    is_folder = not any((workdir / file).exists() for file in ("run.json", "sweep.json"))
    status = _standing(runs, is_folder=is_folder)
    require_keys(runs, by)
    columns = method_columns(results, by, reference)
    tuned = [contest for column in columns for contest in column.contests.values()]
    main = list(method_tables(columns)) if is_folder or len(tuned) > 1 else []
    sections = [] if is_folder else list(map(Section, sweep_contests(runs, by)))

    tables = main + [each for s in sections for each in (s.test, s.validation) if each]
    comment = rf"% Needs \usepackage{{booktabs}}. {' '.join(' '.join(status).split())}"
    heading = [f"# {markdown(name)}", *map(markdown, status)]
    parts = {
        "report.html": [_page(name, status, main, sections)],
        "report.md": [*heading, *map(TextTable.markdown, tables)],
        "report.tex": [comment, *map(TextTable.latex, tables)],
    }
    files = {
        "members.csv": csv_bytes(_members(runs, [s.contest for s in sections] or tuned)),
        "curves.csv": csv_bytes(_curves(runs)),
        "table.csv": csv_bytes(method_frame(columns)),
    }
    for file, texts in parts.items():
        files[file] = ("\n\n".join(texts) + "\n").encode(errors="backslashreplace")
    folder = local(output) if output else workdir / "report"
    write_outputs({folder / file: contents for file, contents in files.items()})
    printed = main + [section.test for section in sections if section.test]
    last = spoken(f"The whole report: {folder / 'report.html'}")
    summary = ["\n".join(status), *map(TextTable.text, printed), last]
    return Report(folder=folder, summary="\n\n".join(summary))


def _standing(runs: pd.DataFrame, *, is_folder: bool) -> list[str]:
    """How many runs have finished, and which could not be used; or how a single run stands."""
    if not is_folder and not (run := runs.iloc[0]).grid:
        if run.status == "damaged":
            raise InputError(run.problem)
        return [f"This run {run.problem or 'has finished'}."]
    counts = (f"{count:,} {status}" for status, count in count_statuses(runs).items())
    noun = ("run" if is_folder else "member") + "s" * (len(runs) > 1)
    lines = [f"{len(runs):,} {noun}: {', '.join(counts)}."]
    for status, label in (("diverged", "Diverged"), ("missing", "Not finished")):
        if is_folder and (names := list(runs.run[runs.status == status])):
            lines.append(f"{label}: {list_some(names)}.")
    return lines + [f"Left out: {problem}" for problem in runs.problem[runs.status == "damaged"]]


def _identities(runs: pd.DataFrame) -> pd.DataFrame:
    """Each run's name, its seed, and its values of any grid's keys."""
    keys = dict.fromkeys(key for grid in runs.grid for key in grid if key != "seed")
    values = {key: [grid_value(grid.get(key, "")) for grid in runs.grid] for key in keys}
    return pd.DataFrame({"member": runs.run, "seed": runs.seed} | values, dtype=object)


def _members(runs: pd.DataFrame, contests: Sequence[Contest]) -> pd.DataFrame:
    winners = {path for each in contests if each.winner for path in each.winner.runs.path}
    scores = runs.assign(winner=runs.path.isin(winners))[_MEMBER_COLUMNS]
    return pd.concat([_identities(runs), scores], axis=1)


def _curves(runs: pd.DataFrame) -> pd.DataFrame:
    identities = _identities(runs)
    records = [
        (*identity, logged["step"], name, value)
        for identity, curve in zip(identities.to_numpy(), runs.learning_curve, strict=True)
        for logged in curve
        for name, value in logged.items()
        if name != "step"
    ]
    return pd.DataFrame(records, columns=[*identities, "step", "quantity", "value"], dtype=object)


def _page(
    name: str, status: Sequence[str], main: Sequence[TextTable], sections: Sequence[Section]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaprox.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    drawn = [(each, each.heat_map, _pictures(each.contest)) for each in sections]
    return environment.get_template("page.html").render(
        name=name, status=status, main=main, sections=drawn, colours=plots.COLOURS, grey=plots.GREY
    )


def _pictures(contest: Contest) -> dict[str, str]:
    """By title, in base 64: the best settings' learning, and the winner's test."""
    settings = contest.settings[:_MOST_CURVES]
    # Finished seeds where there are any, so that the mean does not jump where a seed stops.
    rows = [list((s.tests if s.finished else s.runs).learning_curve) for s in settings]
    finished = sum(bool(setting.finished) for setting in settings) or len(settings)
    found = plots.learning(rows, leading=min(finished, len(plots.COLOURS)))
    if contest.winner:
        found |= plots.testing(contest.winner.tests.to_dict("records"))
    return {
        title: base64.b64encode(plots.render(plot, form="svg")).decode()
        for title, plot in found.items()
    }
