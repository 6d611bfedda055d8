"""Meta-MinibatchProx's sinusoid table, and its figure of fits."""

import dataclasses

import numpy as np

from metaprox import FixedEpisodes
from metaprox.runs import Run
from metaprox.tasks import Sinusoids
from study import binary
from study.claims import SEEDS, Claim
from study.lab import INNER_RATE, Arm, Lab, Settings
from study.measurements import Record
from study.page import NAMES, Page, figures, with_median

SHOTS = (5, 10)
PUBLISHED = {
    "maml": (0.208, 0.033),
    "fomaml": (0.322, 0.055),
    "reptile": (0.247, 0.045),
    "minibatch_prox": (0.149, 0.027),
}
SHOWN, POINTS = 3, 50


def poster_arm(method: str) -> Arm:
    """The poster's steps and 50 points per task, for each of its methods."""
    if method in ("reptile", "minibatch_prox"):
        return Arm(f"sinusoid:{method},paper", seeds=SEEDS)
    solver = {INNER_RATE: 0.005, "learner.inner_steps": 15, "learner.test_steps": 32}
    schedule = {"train.steps": 30_000, "train.learning_rate": 0.01}
    rows = {"train.shots": 10, "train.queries": 40}
    tuned = ("train.learning_rate", INNER_RATE)
    return Arm(f"sinusoid:{method}", solver | schedule | rows, tuned, SEEDS)


def fits(run: Run, test: Settings) -> Record:
    """The first few test tasks, and what the model makes of them."""
    tasks = Sinusoids(shots=test["eval.shots"], queries=POINTS, even_queries=True)
    episodes = FixedEpisodes(tasks, count=SHOWN).map(lambda _, block: block)
    arrays = {
        "x": episodes.support.inputs,
        "y": episodes.support.targets,
        "truth": episodes.query.targets,
        "fit": run.evaluate(test).outputs,
    }
    return {name: np.round(x[..., 0].astype(float), 2).tolist() for name, x in arrays.items()}


def study(lab: Lab) -> Page:
    """Four methods at 5 and 10 shots. The poster's schedule takes minutes, so both budgets do."""
    scores = {m: [lab.score(poster_arm(m), shots=k) for k in SHOTS] for m in PUBLISHED}
    page = Page(
        lab,
        "Sinusoids of the poster",
        "Mean MSE on 2,000 test tasks, with the median in brackets, after the poster's 30,000 "
        "outer steps, of 5 tasks with 50 points each; 15 inner steps in training and 32 in "
        "testing. Reptile and MinibatchProx are the `paper` presets. The poster gives no settings "
        "for MAML and FOMAML, which here adapt on 10 of the points and take Adam, whose rate is "
        "tuned around 0.01.",
    )
    page.table(
        ("Method", "5-shot", "10-shot", "Published", "Seeds"),
        (
            (NAMES[m], *map(with_median, row), figures(PUBLISHED[m], ".3f"), row[-1].seeds or "")
            for m, row in scores.items()
        ),
    )
    panels, grid = page.panels(SHOWN), np.linspace(-5, 5, POINTS)
    for method in PUBLISHED:
        first_seed = dataclasses.replace(poster_arm(method), seeds=1)
        found = lab.measure(first_seed, fits, shots=5, episodes=SHOWN, queries=POINTS).first
        if found.get("fit"):
            for task, axes in enumerate(panels):
                if not axes.lines:
                    axes.plot(grid, found["truth"][task], "--", color="grey", label="truth")
                    axes.plot(found["x"][task], found["y"][task], "ko", zorder=3, label="support")
                axes.plot(grid, found["fit"][task], label=NAMES[method])
            panels[0].legend(fontsize="x-small", ncols=2)
    for column, shots in enumerate(SHOTS):
        ours, reptile = (scores[method][column] for method in ("minibatch_prox", "reptile"))
        page.claim(
            Claim(
                text=f"MinibatchProx has less error than Reptile at {shots} shots",
                pairs=[(ours, reptile)],
                baselines=[(reptile, PUBLISHED["reptile"][column])],
            )
        )
    return page


if __name__ == "__main__":
    binary.run(study)
