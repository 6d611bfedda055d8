"""`metaprox predict` and `metaprox export`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from metaprox.cli.arguments import Arguments, Command, Flag
from metaprox.cli.startup import start_jax
from metaprox.errors import InputError
from metaprox.store.classifier_folder import check_classifier_folder, holds_classifier
from metaprox.store.outputs import check_outputs

if TYPE_CHECKING:
    import pandas as pd

    from metaprox.prediction import AdaptedPredictor

_HAS_EXAMPLES = "does not go with a saved classifier, which has its examples. Fit a new one"
_RUN_FLAGS = {
    "unlabelled": Flag("With a run: further examples without labels, if it can use them."),
    "decimal": Flag("With a run: the decimal mark, . or , where a table leaves it open."),
}
_FITTING_FLAGS = {
    "text_column": Flag("Without --workdir: the column of texts; `text`.", default="text"),
    "label_column": Flag(
        "Without --workdir: the column of labels, or A,B,C for one each; `label`.", default="label"
    ),
    "class_names": Flag("Without --workdir: count a class's name as an example.", "bool", True),
    "finetune": Flag("Without --workdir: also adapt the encoder to the examples.", "bool", False),
    "strength": Flag("With --finetune: λ, the pull towards the pretrained weights.", "float"),
}
_FLAGS = {
    "workdir": Flag("The folder of a finished run, or one that --save wrote."),
    "encoder": Flag("A pretrained model or its folder, or A,B to choose. There is a default."),
    "support": Flag("Labelled examples: a folder or zip with a subfolder per class, or a table."),
    "query": Flag("What to predict: an image, a folder or zip of images, or a table."),
    "output": Flag("The CSV file to write."),
    "save": Flag("Without --workdir: a folder in which to keep the classifier."),
    "level": Flag("How often an interval or a label set should be right; 0.9.", "float", 0.9),
    "label_next": Flag("How many photos or texts to suggest labelling; 10.", "integer", 10),
    "transductive": Flag(
        "With a classifier: learn from the unlabelled queries too.", "bool", False
    ),
    "page": Flag(
        "For photos or texts, write the page FILE.csv.html, unless --nopage.", "bool", True
    ),
}
_EXPORT_FLAGS = {
    "workdir": _FLAGS["workdir"],
    "support": Flag("With a run: the labelled examples to adapt on."),
    "output": Flag("The file to write: FILE.onnx, or for one task of a run FILE.jax."),
    "level": Flag("With a run: how often an interval should be right; 0.9.", "float", 0.9),
    "task": Flag("With a run: export only the task of this name."),
    "training_rows": Flag("With a run: let the file hold rows from training.", "bool", False),
}


def _predict(arguments: Arguments) -> None:
    given, output = arguments.flags, Path(arguments.flags.output).expanduser()
    if not given.workdir:
        if not given.support:
            raise InputError("--support is missing. Give labelled examples, or else --workdir.")
        _refuse_flags(given, _RUN_FLAGS, "works only with --workdir, a finished run")
        _refuse_flags(given, ["strength"] * (not given.finetune), "works only with --finetune")
    else:
        fitting = ["encoder", "save", *_FITTING_FLAGS]
        _refuse_flags(given, fitting, "is for fitting a classifier, and does not go with --workdir")
        if holds_classifier(given.workdir):
            _refuse_flags(given, ["support", *_RUN_FLAGS], _HAS_EXAMPLES)
        else:
            _refuse_flags(given, ["transductive"], "works only with a classifier, not with a run")
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output must name a .csv file, not {output}.")
    for role in ("support", "query", "unlabelled"):
        _refuse_overwrite(given[role].value, f"the {role} table", output)
    page = f"{output}.html" if given.page else None
    check_outputs(*filter(None, [output, None if given.workdir else page]))
    if given.save:
        check_classifier_folder(given.save)
    start_jax()
    from metaprox.prediction.checking import describe_scores

    predictor = _open(given)
    page = page if predictor.has_page else None
    options = _values(given, "level", "label_next", "transductive", "decimal")
    frame = predictor.predict(Path(given.query), output=output, page=page, **options)
    print(f"Wrote {len(frame):,} prediction{'s' * (len(frame) > 1)} to {output}")
    remarks = _remarks(frame, page) if predictor.has_page else ()
    scores = describe_scores(frame, **predictor.truth, decimal=given.decimal)
    for line in (*predictor.describe(), *scores, *remarks):
        print(line)


def _export(arguments: Arguments) -> None:
    given, output = arguments.flags, Path(arguments.flags.output).expanduser()
    options = _values(given, "level", "task", "training_rows")
    if holds_classifier(given.workdir):
        _refuse_flags(given, ["support", *_RUN_FLAGS], _HAS_EXAMPLES)
        _refuse_flags(given, options, "works only with a run")
        options = {}
    check_outputs(output)
    start_jax()
    _open(given).export(output, **options)
    print(f"Wrote {output}. Its inputs and outputs are described in {output}.json")


def _open(given: flags.FlagValues) -> AdaptedPredictor:
    """The predictor with its support set."""
    from metaprox.prediction import fit_classifier, load_classifier, load_predictor

    if given.workdir and holds_classifier(given.workdir):
        return load_classifier(given.workdir)
    if given.workdir:
        return load_predictor(given.workdir).adapt(given.support, **_values(given, *_RUN_FLAGS))
    chosen = [name for name in _FITTING_FLAGS if given[name].present]
    classifier = fit_classifier(given.encoder, given.support, **_values(given, *chosen))
    if given.save:  # Now, so that a mistake in the queries does not lose it.
        classifier.save(given.save)
        print(f"Saved the classifier, which holds its examples, in {given.save}")
    return classifier


def _refuse_flags(given: flags.FlagValues, names: Iterable[str], reason: str) -> None:
    if unused := [name for name in names if given[name].present]:
        raise InputError(f"--{unused[0]} {reason}.")


def _remarks(frame: pd.DataFrame, page: str | None) -> Iterator[str]:
    """On the answers for photos or texts."""
    if (frame.protocol == "transductive").any():
        yield "Transductive: each answer also depends on the other queries."
    if unknown := frame.none_of_these.sum():
        yield f"Unlike any class, and marked in the column none_of_these: {unknown:,}."
    if frame.label_next.count():
        yield "The column label_next ranks the queries that are most worth labelling."
    if page:
        yield f"To look through them and correct them, open {page}"


def _values(given: flags.FlagValues, *names: str) -> dict[str, Any]:
    return {name: given[name].value for name in names}


def _refuse_overwrite(path: str | None, what: str, output: Path) -> None:
    source = Path(path or "").expanduser()
    if source.is_file() and output.is_file() and source.samefile(output):
        raise InputError(f"--output would overwrite {what}, {source}. Name another file.")


PREDICT = Command(
    usage="[--workdir=DIR|--encoder=NAME] [--support=PATH] --query=PATH --output=FILE.csv",
    summary="Learns from labelled examples, and predicts others with their uncertainty.",
    run=_predict,
    flags=_FLAGS | _RUN_FLAGS | _FITTING_FLAGS,
    required=("query", "output"),
)
EXPORT = Command(
    usage="--workdir=DIR [--support=PATH] --output=FILE.onnx",
    summary="Writes a saved classifier, or a run that has adapted, as a file that runs elsewhere.",
    run=_export,
    flags=_EXPORT_FLAGS | _RUN_FLAGS,
    required=("workdir", "output"),
)
