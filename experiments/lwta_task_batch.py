"""StochLWTA-ML's figure of accuracy and time against the task batch size."""

from study import arms, binary
from study.lab import Arm, Lab, mean_of
from study.page import Page
from study.scores import gain

SIZES = (10, 25, 50, 100)


def study(lab: Lab) -> Page:
    """The same number of outer steps at each size."""
    steps = 60_000 if lab.published else 100
    arm = arms.stoch_lwta_ml(lab, "dense" if lab.published else "convolutional")
    shared = {**arm.settings, "train.steps": steps, "train.validate_every": steps}
    # One rate for all sizes: it belongs to a single task.
    scores = {n: lab.score(Arm(arm.preset, shared | {"train.tasks": n})) for n in SIZES}

    page = Page(
        f"Task batch size on `{lab.dataset}`",
        f"StochLWTA-ML at 1 shot, for {steps:,} outer steps of so many tasks each. The slides "
        "find accuracy best at 50, and 283 to 291 ms per step from 25 to 100 (read off a plot).",
    )
    seconds = {size: mean_of(score.records, "train_seconds") for size, score in scores.items()}
    times = {size: 1e3 * total / steps for size, total in seconds.items() if total is not None}
    page.table(
        ("Tasks", "Accuracy", "ms per step"),
        ((n, scores[n], f"{times[n]:.0f}" if n in times else "") for n in SIZES),
    )
    accuracies = {n: score.blocks.mean() for n, score in scores.items() if score.blocks is not None}
    curves = {"test accuracy, %": accuracies, "ms per outer step": times}
    for axes, (label, curve) in zip(page.panels(2), curves.items(), strict=True):
        axes.plot(list(curve), list(curve.values()), marker="o")
        axes.set(xlabel="tasks per step", ylabel=label)
    others = {f"over {size}": gain(scores[50], scores[size]) for size in SIZES if size != 50}
    page.claim_gains("50 tasks give the best accuracy", others)
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
