"""`metaprox compare` and `report`."""

import math

from absl import flags

from metaprox.cli.arguments import Arguments, Command


def _report_flags(values: flags.FlagValues) -> None:
    about = "The folder to write to; by default DIR/report."
    flags.DEFINE_string("output", None, about, flag_values=values)
    about = "Config keys, such as model.activation, of which each value gets its own winner."
    flags.DEFINE_list("by", [], about, flag_values=values)
    about = "The row to take paired differences from; by default the best on validation."
    flags.DEFINE_string("reference", None, about, flag_values=values)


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
    define_flags=_report_flags,
    paths=(1, 1),
)
