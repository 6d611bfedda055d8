"""`metaprox predict`."""

from pathlib import Path
from typing import Any

from absl import flags

from metaprox.cli.arguments import Arguments, Command, Flag
from metaprox.cli.startup import start_jax
from metaprox.errors import InputError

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
    # No image and none of a run's own files has this ending, so those are safe as well.
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output must name a .csv file, not {output}.")
    for role in ("support", "query", "unlabelled"):
        _refuse_overwrite(given[role].value, f"the {role} table", output)
    start_jax()
    (_with_encoder if given.encoder else _with_run)(given, output)


def _with_run(given: flags.FlagValues, output: Path) -> None:
    from metaprox.prediction import load_predictor

    predictor = load_predictor(given.workdir)
    _refuse_overwrite(predictor.config.data.get("path"), "the run's training table", output)
    options = _values(given, "level", *_RUN_FLAGS)
    _write(predictor.predict(given.support, given.query, **options), output)


def _with_encoder(given: flags.FlagValues, output: Path) -> None:
    from metaprox.prediction import fit_classifier

    options = _values(given, "text_column", "label_column", "class_names")
    classifier = fit_classifier(given.encoder, given.support, **options)
    page = f"{output}.html" if given.page else None
    options = _values(given, "level", "label_next", "transductive")
    frame = classifier.predict(given.query, page=page, **options)
    _write(frame, output)
    lines = classifier.describe()
    if given.transductive:
        lines.append("Transductive: each answer also depends on the other queries.")
    if unknown := frame.none_of_these.sum():
        lines.append(f"Unlike any class, and marked in the column none_of_these: {unknown:,}.")
    if frame.label_next.count():
        lines.append("The column label_next ranks the queries that are most worth labelling.")
    if page:
        lines.append(f"To look through them, open {page}")
    # A file's name need not be valid text.
    print("\n".join(lines).encode(errors="backslashreplace").decode())


def _values(given: flags.FlagValues, *names: str) -> dict[str, Any]:
    return {name: given[name].value for name in names}


def _write(frame: Any, output: Path) -> None:
    from metaprox.datasets.tables.writing import write_csv

    write_csv(frame, output)
    print(f"Wrote {len(frame):,} prediction{'s' * (len(frame) > 1)} to {output}")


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
