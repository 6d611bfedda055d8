"""StochLWTA-ML's method table on Omniglot, with parameters and calibration."""

from metaprox import Comparison, Entry
from metaprox.runs import Run
from stochlwta import published
from study.page import NAMES, Page, best_on_validation, figures
from study.rows import Record, Row, Rows, tested

PUBLISHED = published.PUBLISHED["omniglot"]
CALIBRATION = ("uncalibrated_ece", "uncalibrated_nll", "test_ece", "test_nll")
METHOD = (
    "`omniglot`, 20-way. A convolutional network trains for ten core-minutes or more, and one "
    "model serves both numbers of shots. It is tested on 1,000 episodes of 2 queries per class."
)
# The published baselines' network, and one task of 60 images a step.
SHARED = {"model.widths": (64,) * 4, "train.tasks": 1, "eval.episodes": 1000, "eval.queries": 2}
_RATE = "learner.inner_learning_rate"
SETTINGS = {
    "matching_nets": {"train.steps": 60_000, "train.learning_rate": 0.00167},
    "maml": {"train.steps": 30_000, _RATE: 4.5},
    "reptile": {"train.steps": 60_000, _RATE: 1.5},
    "abml": {"train.steps": 20_000, _RATE: 4.5},
    "bmaml": {"train.steps": 12_000, _RATE: 4.5},
    "platipus": {"train.steps": 12_000, _RATE: 4.5},
    "stoch_lwta_ml": {"train.steps": 60_000, _RATE: 1.5},
}


def get_comparison() -> Comparison:
    """Each method for about equally long, with the rate that validation chose."""
    entries = {method: Entry(method, settings, {}) for method, settings in SETTINGS.items()}
    return Comparison(config="omniglot:reptile,20w1s", entries=entries, overrides=SHARED, seeds=[0])


def measure(run: Run) -> Record:
    """A test at 1 and at 5 shots."""
    return {f"{shots}-shot": tested(run, shots=shots) for shots in (1, 5)}


def page(rows: Rows) -> Page:
    """A table of accuracy, and one of calibration."""

    def cost(row: Row) -> tuple[str, ...]:
        minutes = f"{row.mean('train_seconds') / 60:.0f}, {row.first.device}"
        return row.average("step"), minutes, row.average("parameters")

    one = {method: row.part("1-shot") for method, row in rows.items()}
    page = Page(
        "Methods on `omniglot`",
        f"{METHOD} One seed. StochLWTA-ML's published figures are for its dense network.",
    )
    page.table(
        ("Method", "1-shot", "5-shot", "Published", "Steps", "Minutes", "Parameters"),
        (
            (NAMES[method], one[method], row.part("5-shot"), figures(PUBLISHED[method]), *cost(row))
            for method, row in rows.items()
        ),
    )
    page.text("Calibration at 1 shot, as predicted and after temperature scaling on validation.")
    page.table(
        ("Method", "ECE", "NLL", "Scaled ECE", "Scaled NLL"),
        ((NAMES[m], *(row.average(x, ".3f") for x in CALIBRATION)) for m, row in one.items()),
    )
    ours = one.pop("stoch_lwta_ml")
    page.claim(
        "StochLWTA-ML beats the baseline that is best on validation, at 1 shot",
        (ours, best_on_validation(one.values())),
        baselines=[(row, PUBLISHED[method][0]) for method, row in one.items()],
    )
    return page
