"""StochLWTA-ML's figure of accuracy against the task batch size. `step_times` has its times."""

from stochlwta import arms
from study import binary
from study.lab import Arm, Lab
from study.page import Page, plot_scores

SIZES = (10, 25, 50, 100)


def sized_arms(lab: Lab) -> dict[int, Arm]:
    """The same number of outer steps at each size."""
    arm = arms.stoch_lwta_ml(lab, "dense") | {"train.steps": 60_000 if lab.published else 5000}
    # One rate for all sizes: it belongs to a single task.
    shared = Arm(arm.preset, arm.settings, seeds=arm.seeds)
    return {size: shared | {"train.tasks": size} for size in SIZES}


def study(lab: Lab) -> Page:
    """The accuracy at each size."""
    sized = sized_arms(lab)
    scores = {size: lab.score(arm) for size, arm in sized.items()}
    page = Page(
        lab,
        f"Task batch size on `{lab.dataset}`",
        f"The dense StochLWTA-ML at 1 shot, for {sized[50].settings['train.steps']:,} outer steps "
        "of so many tasks each. The slides' plot, for mini-ImageNet, has the best accuracy at 50. "
        "It gives no baseline, so there is no verdict.",
    )
    page.table(("Tasks", "Accuracy"), scores.items())
    (axes,) = page.panels(1)
    plot_scores(axes, scores)
    axes.set(xlabel="tasks per step", ylabel="test accuracy, %")
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
