r"""Trains Reptile, MinibatchProx and MAML on one dataset, and compares them on the same episodes.

    python experiments/side_by_side.py --workdir=runs/side_by_side
    python experiments/side_by_side.py --workdir=runs/omniglot --dataset=omniglot:5w1s \
        --set=train.steps=500

The same command resumes.
"""

import subprocess
import sys
from pathlib import Path

from absl import app, flags, logging

import metaprox
from metaprox.cli import start_jax

WORKDIR = flags.DEFINE_string("workdir", None, "Gets a run folder per method.", required=True)
DATASET = flags.DEFINE_string("dataset", "sinusoid", "A preset without a method.")
METHODS = flags.DEFINE_list("methods", "reptile,minibatch_prox,maml", "The methods to compare.")
SETTINGS = flags.DEFINE_multi_string("set", [], "KEY=VALUE, for every method's config.")


def main(argv: list[str]) -> int:
    """Trains each method from its preset, then prints their paired differences."""
    logging.set_verbosity(logging.WARNING)
    start_jax()
    shared = {key: value for key, _, value in (text.partition("=") for text in SETTINGS.value)}
    folders = [str(Path(WORKDIR.value) / method) for method in METHODS.value]
    try:
        configs = [
            metaprox.load_config(DATASET.value, shared | {"learner.name": method})
            for method in METHODS.value
        ]
        for config, folder in zip(configs, folders, strict=True):
            metaprox.train(config, folder)
    except metaprox.InputError as error:
        raise app.UsageError(str(error), exitcode=2) from None
    return subprocess.call([sys.executable, "-m", "metaprox", "compare", *folders])


if __name__ == "__main__":
    app.run(main)
