"""`metaprox predict`."""

from pathlib import Path
from typing import Any

from absl import flags

from metaprox.cli.arguments import Arguments, Command
from metaprox.cli.startup import start_jax
from metaprox.errors import InputError


def _flags(values: flags.FlagValues) -> None:
    for name, about in {
        "workdir": "The folder of a finished run.",
        "support": "Labelled examples: a folder or zip with a subfolder per class, or a table.",
        "query": "What to predict: an image, a folder or zip of images, or a table.",
        "unlabelled": "Further examples without labels, for a semi-supervised run.",
        "output": "The CSV file to write.",
        "decimal": "The decimal mark, . or , for a table whose numbers leave it open.",
    }.items():
        flags.DEFINE_string(name, None, about, flag_values=values)
    about = "The fraction of targets that a regression's intervals should hold; by default 0.9."
    flags.DEFINE_float("level", 0.9, about, flag_values=values)


def _predict(arguments: Arguments) -> None:
    given, output = arguments.flags, Path(arguments.flags.output).expanduser()
    # No image and none of a run's own files has this ending, so those are safe as well.
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output must name a .csv file, not {output}.")
    _refuse_overwrite(given.support, "the support table", output)
    _refuse_overwrite(given.query, "the query table", output)
    _refuse_overwrite(given.unlabelled, "the unlabelled table", output)
    start_jax()
    from metaprox.datasets.tables.writing import write_csv
    from metaprox.prediction import load_predictor

    predictor = load_predictor(given.workdir)
    _refuse_overwrite(predictor.config.data.get("path"), "the run's training table", output)
    options: dict[str, Any] = {
        name: given[name].value for name in ("level", "decimal", "unlabelled")
    }
    frame = predictor.predict(given.support, given.query, **options)
    write_csv(frame, output)
    print(f"Wrote {len(frame):,} prediction{'s' * (len(frame) > 1)} to {output}")


def _refuse_overwrite(path: str | None, what: str, output: Path) -> None:
    source = Path(path or "").expanduser()
    if source.is_file() and output.is_file() and source.samefile(output):
        raise InputError(f"--output would overwrite {what}, {source}. Name another file.")


PREDICT = Command(
    usage="--workdir=DIR [--support=PATH] --query=PATH --output=FILE.csv [--level=0.9]",
    summary="Adapts a run to labelled examples, and predicts others with their uncertainty.",
    run=_predict,
    define_flags=_flags,
    required=("workdir", "query", "output"),
)
