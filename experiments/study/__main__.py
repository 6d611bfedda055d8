"""Runs what is missing of a study, keeps a line for each of its runs, and writes its page.

    cd experiments && python -m study minibatchprox.sinusoids --workdir=~/runs/sinusoids

Without a workdir, it writes the page again from the kept lines.
"""

import dataclasses
import importlib
import re

from absl import app, flags, logging

import metaprox
from metaprox.cli import start_jax
from study.page import write
from study.rows import RESULTS, keep, kept, measure_all

WORKDIR = flags.DEFINE_string("workdir", None, "Gets the comparison's run folders.")
DATA = flags.DEFINE_string("data", None, "The `data.path`.")


def run(name: str) -> str:
    """The page of the study in the module of this `name`."""
    files = [*RESULTS.parent.glob("*.py"), *RESULTS.parent.glob("*/*.py")]
    found = (
        file for file in files if re.search(r"^def page\(.*Page:", file.read_text("utf-8"), re.M)
    )
    studies = sorted(".".join(x.relative_to(RESULTS.parent).with_suffix("").parts) for x in found)
    if name not in studies:
        raise metaprox.InputError(f"Name one of the studies: {', '.join(studies)}.")
    study = importlib.import_module(name)
    if not hasattr(study, "get_comparison"):  # A theorem or a timing, which trains nothing.
        return write(study.page(), name)
    if WORKDIR.value:
        comparison = study.get_comparison()
        path = {"data.path": DATA.value} if DATA.value else {}
        comparison = dataclasses.replace(comparison, overrides={**comparison.overrides, **path})
        keep(name, measure_all(comparison, WORKDIR.value, getattr(study, "measure", None)))
    return write(study.page(kept(name)), name)


def main(argv: list[str]) -> None:
    """Prints the page, or what is wrong."""
    logging.set_verbosity(logging.WARNING)
    start_jax()
    try:
        print(run(" ".join(argv[1:])))
    except metaprox.InputError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    app.run(main)
