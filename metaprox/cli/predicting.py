"""`metaprox predict`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from metaprox.cli.arguments import Arguments, Command, Flag
from metaprox.cli.startup import start_jax
from metaprox.errors import InputError
from metaprox.store.outputs import check_outputs

if TYPE_CHECKING:
    import pandas as pd

    from metaprox.prediction import AdaptedPredictor

_RUN_FLAGS = {
    "unlabelled": Flag("With --workdir: further examples without labels, if it can use them."),
    "decimal": Flag("With --workdir: the decimal mark, . or , where a table leaves it open."),
}
_ENCODER_FLAGS = {
    "text_column": Flag("With --encoder: the column of texts; by default `text`.", default="text"),
    "label_column": Flag(
        "With --encoder: their labels' column; by default `label`.", default="label"
    ),
    "class_names": Flag("With --encoder: count a text class's name as an example.", "bool", True),
    "transductive": Flag("With --encoder: learn from the unlabelled queries too.", "bool", False),
}
_FLAGS = {
    "workdir": Flag("The folder of a finished run."),
    "encoder": Flag("In place of a run, a pretrained model on Hugging Face, or its folder."),
    "support": Flag("Labelled examples: a folder or zip with a subfolder per class, or a table."),
    "query": Flag("What to predict: an image, a folder or zip of images, or a table."),
    "output": Flag("The CSV file to write."),
    "level": Flag("How often an interval or a label set should be right; 0.9.", "float", 0.9),
    "label_next": Flag("How many photos or texts to suggest labelling; 10.", "integer", 10),
    "page": Flag(
        "For photos or texts, write the page FILE.csv.html, unless --nopage.", "bool", True
    ),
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
    page = f"{output}.html" if given.page else None
    check_outputs(*filter(None, [output, given.encoder and page]))
    start_jax()
    from metaprox.prediction.checking import describe_scores

    predictor, label_column = _open(given)
    page = page if predictor.has_page else None
    options = _values(given, "level", "label_next", "transductive", "decimal")
    frame = predictor.predict(Path(given.query), output=output, page=page, **options)
    print(f"Wrote {len(frame):,} prediction{'s' * (len(frame) > 1)} to {output}")
    remarks = _remarks(frame, page) if predictor.has_page else ()
    scores = describe_scores(frame, label_column=label_column, decimal=given.decimal)
    for line in (*predictor.describe(), *scores, *remarks):
        print(line)


def _open(given: flags.FlagValues) -> tuple[AdaptedPredictor, str]:
    """The predictor with its support set, and the column in which queries may have true labels."""
    from metaprox.prediction import fit_classifier, load_predictor

    if given.encoder:
        options = _values(given, "text_column", "label_column", "class_names")
        return fit_classifier(given.encoder, given.support, **options), given.label_column
    run = load_predictor(given.workdir)
    adapted = run.adapt(given.support, **_values(given, *_RUN_FLAGS))
    return adapted, run.config.data.get("label_column", "label")


def _remarks(frame: pd.DataFrame, page: str | None) -> Iterator[str]:
    """On the answers for photos or texts."""
    if (frame.protocol == "transductive").any():
        yield "Transductive: each answer also depends on the other queries."
    if unknown := frame.none_of_these.sum():
        yield f"Unlike any class, and marked in the column none_of_these: {unknown:,}."
    if frame.label_next.count():
        yield "The column label_next ranks the queries that are most worth labelling."
    if page:
        yield f"To look through them, open {page}"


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
    flags=_FLAGS | _RUN_FLAGS | _ENCODER_FLAGS,
    required=("query", "output"),
)
