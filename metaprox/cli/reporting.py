"""`metaprox compare` and `report`."""

import math

from metaprox.cli.arguments import Arguments, Command, Flag


def _compare(arguments: Arguments) -> None:
    from metaprox.reports.comparison import comparison_text

    print(comparison_text(arguments.paths))


def _report(arguments: Arguments) -> None:
    from metaprox.reports import report

    given = arguments.flags
    made = report(arguments.paths[0], output=given.output, by=given.by, reference=given.reference)
    print(made.summary)


COMPARE = Command(
    usage="DIR DIR [DIR ...]",
    summary="Gives each run's paired difference from the first, on identical episodes.",
    run=_compare,
    paths=(2, math.inf),
)
REPORT = Command(
    usage="DIR [--by=KEY] [--reference=METHOD] [--output=DIR]",
    summary="Writes a run, a sweep or a folder of them as HTML, Markdown, LaTeX and CSV tables.",
    run=_report,
    flags={
        "output": Flag("The folder to write to; by default DIR/report."),
        "by": Flag("Config keys, of which each value gets its own winner.", "list", []),
        "reference": Flag("The row to take differences from; by default the best on validation."),
    },
    paths=(1, 1),
)
