"""Runs what is missing of a study, keeps a line for each of its runs, and writes its page.

    cd experiments && python -m study minibatchprox.sinusoids --workdir=~/runs/sinusoids

Without a workdir, it writes the page again from the kept lines.
"""

import dataclasses
import importlib

from absl import app, flags, logging

import metaprox
from metaprox.cli import start_jax
from study import rows
from study.page import write

WORKDIR = flags.DEFINE_string("workdir", None, "Gets the comparison's run folders.")
DATA = flags.DEFINE_string("data", None, "The `data.path`.")


def main(argv: list[str]) -> None:
    """Takes the name of the study's module."""
    if len(argv) != 2:
        raise app.UsageError("Name one study, such as minibatchprox.sinusoids.", exitcode=2)
    logging.set_verbosity(logging.WARNING)
    start_jax()
    study = importlib.import_module(name := argv[1])
    if not hasattr(study, "get_comparison"):  # A theorem or a timing, which trains nothing.
        print(write(study.page(), name))
        return
    try:
        if WORKDIR.value:
            comparison = study.get_comparison()
            overrides = {
                **comparison.overrides,
                **({"data.path": DATA.value} if DATA.value else {}),
            }
            comparison = dataclasses.replace(comparison, overrides=overrides)
            rows.keep(name, rows.measure_all(comparison, WORKDIR.value, vars(study).get("measure")))
        print(write(study.page(rows.kept(name)), name))
    except metaprox.InputError as error:
        raise app.UsageError(str(error), exitcode=2) from None


if __name__ == "__main__":
    app.run(main)
