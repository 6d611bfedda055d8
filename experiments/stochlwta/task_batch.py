"""StochLWTA-ML's figure of accuracy and time against the task batch size."""

from stochlwta import arms
from study import binary
from study.lab import Arm, Lab
from study.page import Page, plot_scores

SIZES = (10, 25, 50, 100)


def study(lab: Lab) -> Page:
    """The same number of outer steps at each size."""
    steps = 60_000 if lab.published else 5000
    arm = arms.stoch_lwta_ml(lab, "dense")
    # One rate for all sizes: it belongs to a single task.
    shared = Arm(arm.preset, arm.settings, seeds=arm.seeds) | {"train.steps": steps}
    scores = {size: lab.score(shared | {"train.tasks": size}) for size in SIZES}

    page = Page(
        lab,
        f"Task batch size on `{lab.dataset}`",
        f"The dense StochLWTA-ML at 1 shot, for {steps:,} outer steps of so many tasks each. The "
        "slides' plots, for mini-ImageNet, have the best accuracy at 50 and nearly the same time "
        "per step from 25 to 100. They give no baseline, so there is no verdict.",
    )
    seconds = {size: score.mean("train_seconds") for size, score in scores.items()}
    page.table(
        ("Tasks", "Accuracy", "Time, as a ratio to 50 tasks"),
        (
            (n, scores[n], f"{seconds[n] / seconds[50]:.2f}" if seconds[n] and seconds[50] else "")
            for n in SIZES
        ),
    )
    (axes,) = page.panels(1)
    plot_scores(axes, scores)
    axes.set(xlabel="tasks per step", ylabel="test accuracy, %")
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
