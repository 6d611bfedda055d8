"""2D navigation: the return after each adaptation step, over five seeds."""

from metaprox import FixedEpisodes, reinforcement
from metaprox.runs import Run
from study import binary
from study.lab import INNER_RATE, Arm, Lab, Settings, in_blocks, score_on_test
from study.measurements import NOT_RUN, Measurement, Record, gain
from study.page import NAMES, Page

STEPS, SEEDS = range(4), 5
POOLED, UNTRAINED = "Trained on all tasks at once", "Random start"
ARMS = {
    **{
        NAMES[method]: Arm(f"navigation:{method}", seeds=SEEDS)
        for method in ("maml", "fomaml", "reptile", "minibatch_prox")
    },
    POOLED: Arm("navigation:finetune", seeds=SEEDS),
    UNTRAINED: Arm("navigation:finetune", {"train.steps": 0, INNER_RATE: 0.4}, seeds=SEEDS),
}
PUBLISHED = {"MAML": "-11.68 / -3.23", POOLED: "-19.73 / -8.47", UNTRAINED: "-57.96 / -46.81"}


def returns(run: Run, test: Settings) -> Record:
    """The test score, and that after each step."""
    tasks = reinforcement.EnvironmentTasks(
        reinforcement.navigation(), shots=run.config.data.shots, queries=test["eval.queries"]
    )
    goals = FixedEpisodes(tasks, count=test["eval.episodes"])
    steps = reinforcement.evaluate_steps(run.learner, run.meta, goals)
    return score_on_test(run, test) | {"steps": [in_blocks(step.scores) for step in steps]}


def after(step: int, own: Measurement) -> Measurement:
    """The return after a step."""
    return own.part(lambda row: row["steps"][step])


def difference(own: Measurement, other: Measurement) -> str:
    """The paired difference of two returns, as a cell."""
    return f"{found.mean:+.2f} ± {found.ci95:.2f}" if (found := gain((own, other))) else NOT_RUN


def study(lab: Lab) -> Page:
    """Each method's preset, and two policies that were not trained to adapt."""
    scores = {name: lab.measure(arm, returns) for name, arm in ARMS.items()}
    page = Page(
        lab,
        "2D navigation",
        "The return on 200 unseen goals, after each adaptation step of 20 trajectories. One 95% "
        "interval covers five seeds and the goals; differences are paired. "
        "Published figures are from the result files of MAML's authors.",
    )
    header = ("Method", *(f"{n} step{'s' * (n != 1)}" for n in STEPS), "Less MAML's, at 3")
    page.table(
        (*header, "Published, at 1 / 3"),
        (
            (
                name,
                *(after(step, own) for step in STEPS),
                difference(after(3, own), after(3, scores["MAML"])) if name != "MAML" else "",
                PUBLISHED.get(name, ""),
            )
            for name, own in scores.items()
        ),
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("navigation",), one_page=True)
