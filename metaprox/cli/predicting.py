"""`metaprox predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from metaprox.cli.arguments import Arguments, Command, Flag
from metaprox.cli.startup import start_jax
from metaprox.errors import InputError
from metaprox.store.outputs import check_outputs, write_outputs

if TYPE_CHECKING:
    import pandas as pd

_RUN_FLAGS = ("decimal", "unlabelled")
_ENCODER_FLAGS = {
    "text_column": Flag("With --encoder: the column of texts; by default `text`.", default="text"),
    "label_column": Flag(
        "With --encoder: their labels' column; by default `label`.", default="label"
    ),
    "class_names": Flag("With --encoder: count a text class's name as an example.", "bool", True),
    "label_next": Flag("With --encoder: how many queries to suggest labelling; 10.", "integer", 10),
    "transductive": Flag("With --encoder: learn from the unlabelled queries too.", "bool", False),
    "page": Flag("With --encoder: write the page FILE.csv.html, unless --nopage.", "bool", True),
}
_FLAGS = {
    "workdir": Flag("The folder of a finished run."),
    "encoder": Flag("In place of a run, a pretrained model on Hugging Face, or its folder."),
    "support": Flag("Labelled examples: a folder or zip with a subfolder per class, or a table."),
    "query": Flag("What to predict: an image, a folder or zip of images, or a table."),
    "unlabelled": Flag("Further examples without labels, for a semi-supervised run."),
    "output": Flag("The CSV file to write."),
    "decimal": Flag("The decimal mark, . or , for a table whose numbers leave it open."),
    "level": Flag("How often an interval or a label set should be right; 0.9.", "float", 0.9),
}


def _predict(arguments: Arguments) -> None:
    given, output = arguments.flags, Path(arguments.flags.output).expanduser()
    if bool(given.workdir) == bool(given.encoder):
        problem = "Give only one" if given.workdir else "--workdir is missing. Give one"
        raise InputError(
            f"{problem} of --workdir, a finished run, and --encoder, a pretrained model such as "
            "facebook/dinov2-small or sentence-transformers/all-MiniLM-L6-v2."
        )
    if given.encoder and not given.support:
        raise InputError("--support is missing. An encoder needs labelled examples.")
    other, its_flags = ("workdir", _RUN_FLAGS) if given.encoder else ("encoder", _ENCODER_FLAGS)
    if unused := [name for name in its_flags if given[name].present]:
        raise InputError(f"--{unused[0]} works only with --{other}.")
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output must name a .csv file, not {output}.")
    for role in ("support", "query", "unlabelled"):
        _refuse_overwrite(given[role].value, f"the {role} table", output)
    check_outputs(output)
    start_jax()
    from metaprox.prediction.checking import describe_scores

    frame, notes = (_with_encoder if given.encoder else _with_run)(given, output)
    print(f"Wrote {len(frame):,} prediction{'s' * (len(frame) > 1)} to {output}")
    for line in notes + describe_scores(frame, **_values(given, "label_column", "decimal")):
        print(line)


def _with_run(given: flags.FlagValues, output: Path) -> tuple[pd.DataFrame, list[str]]:
    from metaprox.datasets.tables.writing import csv_bytes
    from metaprox.prediction import load_predictor

    options = _values(given, "level", *_RUN_FLAGS)
    frame = load_predictor(given.workdir).predict(given.support, Path(given.query), **options)
    write_outputs({output: csv_bytes(frame)})
    return frame, []


def _with_encoder(given: flags.FlagValues, output: Path) -> tuple[pd.DataFrame, list[str]]:
    from metaprox.prediction import fit_classifier

    if page := given.page and f"{output}.html":
        check_outputs(page)
    options = _values(given, "text_column", "label_column", "class_names")
    classifier = fit_classifier(given.encoder, given.support, **options)
    options = _values(given, "level", "label_next", "transductive")
    frame = classifier.predict(Path(given.query), output=output, page=page, **options)
    lines = classifier.describe()
    if given.transductive:
        lines.append("Transductive: each answer also depends on the other queries.")
    if unknown := frame.none_of_these.sum():
        lines.append(f"Unlike any class, and marked in the column none_of_these: {unknown:,}.")
    if frame.label_next.count():
        lines.append("The column label_next ranks the queries that are most worth labelling.")
    if page:
        lines.append(f"To look through them, open {page}")
    return frame, lines


def _values(given: flags.FlagValues, *names: str) -> dict[str, Any]:
    return {name: given[name].value for name in names}


def _refuse_overwrite(path: str | None, what: str, output: Path) -> None:
    source = Path(path or "").expanduser()
    if source.is_file() and output.is_file() and source.samefile(output):
        raise InputError(f"--output would overwrite {what}, {source}. Name another file.")


PREDICT = Command(
    usage="--workdir=DIR|--encoder=NAME [--support=PATH] --query=PATH --output=FILE.csv",
    summary="Learns from labelled examples, and predicts others with their uncertainty.",
    run=_predict,
    flags=_FLAGS | _ENCODER_FLAGS,
    required=("query", "output"),
)
