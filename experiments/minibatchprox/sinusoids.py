"""Meta-MinibatchProx's sinusoid table, and its figure of fits."""

import numpy as np

from metaprox import Comparison, Entry, FixedEpisodes
from metaprox.runs import Run
from metaprox.tasks import Sinusoids
from study.page import NAMES, Page, figures, with_median
from study.rows import Record, Rows, tested

SHOTS = (5, 10)
PUBLISHED = {
    "maml": (0.208, 0.033),
    "fomaml": (0.322, 0.055),
    "reptile": (0.247, 0.045),
    "minibatch_prox": (0.149, 0.027),
}
SHOWN, POINTS = 3, 50


def get_comparison() -> Comparison:
    """The poster's steps and 50 points per task, for each of its methods."""
    schedule = {"train.steps": 30_000, "train.learning_rate": 0.01}
    schedule |= {"train.shots": 10, "train.queries": 40}
    schedule |= {"learner.inner_steps": 15, "learner.test_steps": 32}
    entries = {
        method: Entry(
            config=f"sinusoid:{method}",
            settings=schedule | {"learner.inner_learning_rate": rate},
            grid={},
        )
        for method, rate in (("maml", 0.00167), ("fomaml", 0.005))
    }
    entries |= {method: Entry(method, grid={}) for method in ("reptile", "minibatch_prox")}
    return Comparison(config="sinusoid:reptile,paper", entries=entries, seeds=range(3))


def measure(run: Run) -> Record:
    """Both tests, and with the first seed a few 5-shot tasks and what the model makes of them."""
    record = {f"{shots}-shot": tested(run, shots=shots) for shots in SHOTS}
    if run.config.seed:
        return record
    tasks = Sinusoids(shots=5, queries=POINTS, even_queries=True)
    episodes = FixedEpisodes(tasks, count=SHOWN).map(lambda _, block: block)
    fit = run.evaluate({"eval.shots": 5, "eval.episodes": SHOWN, "eval.queries": POINTS})
    arrays = {"x": episodes.support.inputs, "y": episodes.support.targets}
    arrays |= {"truth": episodes.query.targets, "fit": fit.outputs}
    return record | {k: np.round(x[..., 0].astype(float), 2).tolist() for k, x in arrays.items()}


def page(rows: Rows) -> Page:
    """Four methods at 5 and 10 shots."""
    scores = {m: [row.part(f"{shots}-shot") for shots in SHOTS] for m, row in rows.items()}
    page = Page(
        "Sinusoids of the poster",
        "Mean MSE on 2,000 test tasks, with the median in brackets, over three seeds of the "
        "poster's 30,000 outer steps, of 5 tasks with 50 points each; 15 inner steps in training "
        "and 32 in testing. Reptile and MinibatchProx are the `paper` presets. The poster gives no "
        "settings for MAML and FOMAML, which here adapt on 10 of the points and take Adam. Both "
        "their rates were tuned.",
    )
    page.table(
        ("Method", "5-shot", "10-shot", "Published"),
        ((NAMES[m], *map(with_median, x), figures(PUBLISHED[m], ".3f")) for m, x in scores.items()),
    )
    panels, grid, tasks = page.panels(SHOWN), np.linspace(-5, 5, POINTS), rows["maml"].first
    for task, axes in enumerate(panels):
        axes.plot(grid, tasks["truth"][task], "--", color="grey", label="truth")
        axes.plot(tasks["x"][task], tasks["y"][task], "ko", zorder=3, label="support")
        for method, row in rows.items():
            axes.plot(grid, row.first["fit"][task], label=NAMES[method])
    panels[0].legend(fontsize="x-small", ncols=2)
    for column, shots in enumerate(SHOTS):
        ours, reptile = (scores[method][column] for method in ("minibatch_prox", "reptile"))
        page.claim(
            f"MinibatchProx has less error than Reptile at {shots} shots",
            (ours, reptile),
            baselines=[(reptile, PUBLISHED["reptile"][column])],
        )
    return page
