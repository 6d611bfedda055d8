"""2D navigation: the return after each adaptation step, over five seeds."""

from metaprox import Comparison, Entry, FixedEpisodes, reinforcement
from metaprox.runs import Run
from study.page import NAMES, Page
from study.rows import Record, Row, Rows, gain, in_blocks

STEPS = range(4)
POOLED, UNTRAINED = "Trained on all tasks at once", "Random start"
PUBLISHED = {"MAML": "-11.68 / -3.23", POOLED: "-19.73 / -8.47", UNTRAINED: "-57.96 / -46.81"}


def get_comparison() -> Comparison:
    """Each method's preset, and two policies that were not trained to adapt."""
    methods = {NAMES[method]: method for method in ("maml", "fomaml", "reptile", "minibatch_prox")}
    methods |= {POOLED: "finetune", UNTRAINED: "finetune"}
    changes = {UNTRAINED: {"train.steps": 0, "learner.inner_learning_rate": 0.4}}
    entries = {
        name: Entry(config=f"navigation:{method}", settings=changes.get(name, {}), grid={})
        for name, method in methods.items()
    }
    return Comparison(config="navigation:maml", entries=entries, seeds=range(5))


def measure(run: Run) -> Record:
    """The test's returns after each step."""
    shots, test = run.config.data.shots, run.config.eval
    tasks = reinforcement.EnvironmentTasks(
        reinforcement.navigation(), shots=shots, queries=test.queries
    )
    goals = FixedEpisodes(tasks, count=test.episodes)
    steps = reinforcement.evaluate_steps(run.learner, run.meta, goals)
    return {"steps": [in_blocks(step.scores) for step in steps]}


def after(step: int, own: Row) -> Row:
    """The return after a step."""
    return own.part(lambda row: row["steps"][step])


def difference(own: Row, other: Row) -> str:
    """The paired difference of two returns, as a cell."""
    return f"{found.mean:+.2f} ± {found.ci95:.2f}" if (found := gain((own, other))) else ""


def page(rows: Rows) -> Page:
    """One table."""
    page = Page(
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
                difference(after(3, own), after(3, rows["MAML"])) if name != "MAML" else "",
                PUBLISHED.get(name, ""),
            )
            for name, own in rows.items()
        ),
    )
    return page
