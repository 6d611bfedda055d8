"""The flags and the `main` of every study."""

import inspect
from collections.abc import Callable
from pathlib import Path

from absl import app, flags, logging

import metaprox
from metaprox.cli.startup import start_jax
from study.lab import Lab
from study.page import Page

RESULTS = Path(__file__).parents[1] / "results"


def run(study: Callable[[Lab], Page], *, datasets: tuple[str, ...] = ()) -> None:
    """Runs `study` as an absl binary. An image study names its `datasets`, the default first."""
    about = "Gets the run folders. Without it, the page shows what the ledger already holds."
    flags.DEFINE_string("workdir", None, about)
    flags.DEFINE_enum("budget", "laptop", ["laptop", "published"], "How long to train.")
    flags.DEFINE_string("results", str(RESULTS), "The folder of the ledger and the pages.")
    flags.DEFINE_integer("seeds", 3, "The most seeds per row.", lower_bound=1)
    flags.DEFINE_multi_string("set", [], "KEY=VALUE, for every run's config.")
    if datasets:
        flags.DEFINE_enum("dataset", datasets[0], datasets, "What to run on.")
        flags.DEFINE_string("data", None, "Its `data.path`.")

    def main(_: list[str]) -> None:
        logging.set_verbosity(logging.WARNING)
        start_jax()
        given = flags.FLAGS
        results = Path(given.results)
        results.mkdir(parents=True, exist_ok=True)
        lab = Lab(
            dataset=given.dataset if datasets else "sinusoid",
            published=given.budget == "published",
            ledger=results / "ledger.jsonl",
            workdir=Path(given.workdir) if given.workdir else None,
            data_path=given.data if datasets else None,
            overrides=dict(text.partition("=")[::2] for text in given.set),
            seeds=given.seeds,
        )
        name = [Path(inspect.getfile(study)).stem]
        name += [lab.dataset] * bool(datasets) + ["published"] * lab.published
        path = results / f"{'-'.join(name)}.md"
        try:
            study(lab).write(path)
        except metaprox.InputError as error:
            raise app.UsageError(str(error), exitcode=2) from None
        print(path.read_text(encoding="utf-8"))

    app.run(main)
