"""The flags and the `main` of every study."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path

from absl import app, flags, logging

import metaprox
from metaprox.cli import start_jax
from study.cost import print_cost
from study.lab import Lab
from study.ledger import RESULTS, Ledger
from study.page import Page

Study = Callable[[Lab], Page]
FIGURES = RESULTS.parents[1] / "docs" / "figures"
# These compute their figures in one go, and keep nothing in the ledger.
ONE_GO = ("convex_rate", "excess_risk", "nonconvex_bound", "step_times")


def run(study: Study, *, datasets: tuple[str, ...] = ("sinusoid",), one_page: bool = False) -> None:
    """Runs `study` as an absl binary.

    Args:
        study: Makes the page.
        datasets: What it can run on, the default first.
        one_page: They all share a page. Otherwise each image dataset has its own.
    """
    about = "Gets the run folders. Without it, the page shows what the ledger already holds."
    flags.DEFINE_string("workdir", None, about)
    flags.DEFINE_enum("budget", "cpu", ["cpu", "published"], "How long to train.")
    flags.DEFINE_enum("dataset", datasets[0], datasets, "What to train on.")
    flags.DEFINE_string("data", None, "Its `data.path`.")
    flags.DEFINE_string("only", "", "Train only the presets that match this regular expression.")
    flags.DEFINE_integer("seeds", None, "Seeds per row; by default the table's.", lower_bound=1)
    flags.DEFINE_bool("dry_run", False, "Print the expected cost, and stop.")
    flags.DEFINE_multi_string("set", [], "KEY=VALUE, for every run's config. It needs --results.")
    flags.DEFINE_string("results", None, "Gets the ledger, page and plot, in place of the manual.")

    def main(_: list[str]) -> None:
        logging.set_verbosity(logging.WARNING)
        start_jax()
        given = flags.FLAGS
        if given.set and not given.results:
            raise app.UsageError("--set changes what the manual describes: give --results.", 2)
        results = Path(given.results or RESULTS).expanduser()
        lab = Lab(
            dataset=given.dataset,
            published=given.budget == "published",
            ledger=Ledger(results / "ledger.jsonl"),
            data_path=given.data,
            only=given.only,
            overrides=dict(text.partition("=")[::2] for text in given.set),
            seeds=given.seeds,
        )
        source = Path(inspect.getfile(study)).resolve()
        name = source.relative_to(RESULTS.resolve().parent).with_suffix("").as_posix()
        name += f"-{lab.dataset}" * (lab.dataset != "sinusoid" and not one_page)
        name += "-published" * lab.published
        try:
            if given.dry_run and source.stem in ONE_GO:
                print("This study has no runs to rehearse. It takes minutes.")
            elif given.dry_run or (lab.published and given.workdir):
                study(lab)
                print_cost(lab)
            if not given.dry_run:
                results.mkdir(parents=True, exist_ok=True)
                workdir = Path(given.workdir).expanduser() if given.workdir else None
                page = study(dataclasses.replace(lab, workdir=workdir))
                print(write(page, name, results))
        except metaprox.InputError as error:
            raise app.UsageError(str(error), exitcode=2) from None

    app.run(main)


def picture_name(name: str) -> str:
    """The file of the plot of the page `name`, such as `stochlwta/samples-omniglot`."""
    return f"{name.replace('/', '-')}.png"


def write(page: Page, name: str, results: Path) -> str:
    """Writes a page and its plot, and returns the text. The manual's plots lie in `docs` alone."""
    path, picture = results / f"{name}.md", picture_name(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text := page.markdown(picture), encoding="utf-8")
    page.save_plot((FIGURES if results == RESULTS else path.parent / "figures") / picture)
    return text
