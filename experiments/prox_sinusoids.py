"""Meta-MinibatchProx's sinusoid table, and its figure of fits."""

import numpy as np

from study import arms, binary
from study.lab import Arm, Lab, Trained
from study.page import Page
from study.scores import Record, gain

PUBLISHED = {
    "maml": "0.208 / 0.033",
    "fomaml": "0.322 / 0.055",
    "reptile": "0.247 / 0.045",
    "minibatch_prox": "0.149 / 0.027",
}
SHOWN = 3


def poster_arm(lab: Lab, method: str) -> Arm:
    """The poster's inner loop and 50 points per task, for each of its methods."""
    steps = 30_000 if lab.published else 10_000
    settings = {"train.steps": steps, "train.validate_every": steps, "eval.episodes": 2000}
    if method in ("reptile", "minibatch_prox"):
        return Arm(f"sinusoid:{method},paper", settings, tuned=arms.INNER_RATE)
    solver = {arms.INNER_RATE: 0.02, "learner.inner_steps": 15, "learner.test_steps": 32}
    rows = {"train.shots": 10, "train.queries": 40, "train.learning_rate": 1e-3}
    return Arm(f"sinusoid:{method}", settings | solver | rows, tuned=arms.INNER_RATE)


def fits(run: Trained) -> Record:
    """The first few test tasks, and what the model makes of them."""
    episodes = run.scorer.data.episodes(run.scorer.config, "test").map(lambda _, block: block)
    arrays = {
        "x": episodes.support.inputs,
        "y": episodes.support.targets,
        "truth": episodes.query.targets,
        "fit": run.scorer.evaluate(run.meta, "test").outputs,
    }
    return {name: np.round(x[..., 0].astype(float), 2).tolist() for name, x in arrays.items()}


def study(lab: Lab) -> Page:
    """Four methods at 5 and 10 shots."""
    arm_of = {method: poster_arm(lab, method) for method in PUBLISHED}
    scores = {(m, k): lab.score(arm, shots=k) for m, arm in arm_of.items() for k in (5, 10)}
    page = Page(
        "Sinusoids of the poster",
        f"MSE on 2,000 test tasks, after {arm_of['maml'].settings['train.steps']:,} outer steps of "
        "5 tasks with 50 points each; 15 inner steps in training and 32 in testing. Reptile and "
        "MinibatchProx (λ = 0.5) take the poster's falling outer step. It gives no settings for "
        "MAML and FOMAML, which here adapt on 10 of the points and take Adam at 0.001.",
    )
    page.table(
        ("Method", "5-shot", "10-shot", "Published"),
        ((arms.NAMES[m], scores[m, 5], scores[m, 10], paper) for m, paper in PUBLISHED.items()),
    )
    panels, grid = page.panels(SHOWN), np.linspace(-5, 5, 50)
    for method, arm in arm_of.items():
        first_seed = Arm(arm.preset, arm.settings, arm.tuned, seeds=1)
        for found in lab.measure(first_seed, fits, shots=5, episodes=SHOWN, queries=len(grid)):
            for task, axes in enumerate(panels if "fit" in found else ()):
                if not axes.lines:
                    axes.plot(grid, found["truth"][task], "--", color="grey", label="truth")
                    axes.plot(found["x"][task], found["y"][task], "ko", zorder=3, label="support")
                axes.plot(grid, found["fit"][task], label=arms.NAMES[method])
                panels[0].legend(fontsize="x-small", ncols=2)
    for shots in (5, 10):
        ours, others = scores["minibatch_prox", shots], list(PUBLISHED)[:-1]
        gains = {arms.NAMES[method]: gain(ours, scores[method, shots]) for method in others}
        page.claim_gains(f"MinibatchProx has the least error at {shots} shots", gains)
    return page


if __name__ == "__main__":
    binary.run(study)
