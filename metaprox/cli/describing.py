"""`metaprox inspect`, `presets`, `compare` and `report`: describing data, presets and results."""

import contextlib
import math

from metaprox.cli.arguments import Arguments, Command, Flag
from metaprox.configs.measured import measurement, measurements
from metaprox.configs.methods import METHODS
from metaprox.configs.presets import FAMILIES, is_record, preset
from metaprox.errors import InputError


def _inspect(arguments: Arguments) -> None:
    from metaprox.datasets.images.files import existing, is_folder_or_zip, single_file
    from metaprox.datasets.images.inspection import inspect_images

    path, task_column = existing(arguments.paths[0]), arguments.flags.task_column
    if is_folder_or_zip(path):
        if task_column:
            raise InputError(f"--task_column is for a table, and {path} is a folder or a zip.")
        print(inspect_images(path))
    elif single_file(path).is_image:
        raise InputError(f"{path} is one image. Name the folder that holds the class folders.")
    else:
        from metaprox.datasets.tables.inspection import inspect_table

        print(inspect_table(path, task_column=task_column))


INSPECT = Command(
    usage="PATH [--task_column=NAME]",
    summary="Describes a folder or zip of images, or a table: its counts and its faults.",
    run=_inspect,
    flags={"task_column": Flag("The column that names the tasks; by default each plausible one.")},
    paths=(1, 1),
)


def _presets(arguments: Arguments) -> None:
    if arguments.paths:
        print(preset(arguments.paths[0]), end="")
        return
    print(
        "A preset is DATASET[:OPTION,...]. The options are a method, a shape such as 20w1s, and\n"
        "`paper` for the published schedule or `record` for the method's best with any network.\n"
        "With neither, a dataset's methods share a network, but not an optimiser or a budget, so\n"
        "these scores do not rank them. Each is of one seed, with a 95% interval over test\n"
        "episodes, and the time of the whole command on one CPU core. The manual's Results page\n"
        "has further scores of records. All other presets are unmeasured.\n"
    )
    for dataset, family in FAMILIES.items():
        print(f"{dataset} (by default {family.best}{',record' * is_record(dataset)})")
        measured = [name for name in measurements() if name.partition(":")[0] == dataset]
        for name in measured:
            print(f"  {name:<36}{_score(name)}")
        rest = []
        for method in METHODS:
            with contextlib.suppress(InputError):
                if not measurement(preset(dataset, method=method)):
                    rest.append(method)
        if rest:
            print(f"  unmeasured: {', '.join(rest)}")
        if family.records:
            print(f"  with a record: {', '.join(family.records)}")
        for option, recipe in family.variants.items():
            print(f"  with `{option}`: {', '.join(x for x in METHODS if recipe(x, 5, 1))}")


def _score(name: str) -> str:
    if not (entry := measurement(preset(name))):
        return "unmeasured"
    return (
        f"{entry['metric']} {entry['mean']:.4f} ± {entry['ci95']:.4f} "
        f"({entry['episodes']} episodes, {entry['protocol']}) in {entry['seconds']:.0f} s "
        f"on {entry['processor']}"
    )


PRESETS = Command(
    usage="[PRESET]",
    summary="Lists the presets with their measured scores, or shows one preset's keys.",
    run=_presets,
    paths=(0, 1),
)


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
