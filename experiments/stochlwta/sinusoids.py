"""StochLWTA-ML's two figures of sinusoid regression."""

from metaprox import Comparison, Entry
from metaprox.runs import Run
from study.page import NAMES, Page, best_on_validation, figures, with_median
from study.rows import Record, Rows, tested

FAMILIES = {"finn": "default", "challenging": "challenging"}
# The final MSE in each setting, read off the paper's plots.
PUBLISHED = {
    "maml": (1.05, 5.3),
    "reptile": (1.05, 5.6),
    "abml": (2.8, 3.6),
    "bmaml": (3.0, 3.8),
    "platipus": (3.9, 4.0),
    "stoch_lwta_ml": (0.9, 2.0),
}
# The inner rate that validation chose in each.
RATES = {
    "maml": (0.00333, 0.01),
    "reptile": (0.00333, 0.00333),
    "abml": (0.00333, 0.00333),
    "bmaml": (0.12, 0.12),
    "platipus": (0.01, 0.01),
    "stoch_lwta_ml": (0.015, 0.015),
}
SHARED = {"model.widths": (64, 64), "train.tasks": 4, "train.shots": 10, "train.queries": 10}
SHARED |= {"train.validate_every": 2000, "train.validation_episodes": 100}
SHARED |= {"eval.episodes": 1000, "eval.queries": 100}


def get_comparison() -> Comparison:
    """Six methods on both families."""
    entries = {
        f"{method}, {family}": Entry(
            method, {"data.family": family, "learner.inner_learning_rate": rate}, {}
        )
        for method, rates in RATES.items()
        for family, rate in zip(FAMILIES, rates, strict=True)
    }
    overrides = SHARED | {"train.steps": 20_000}
    return Comparison(config="sinusoid:maml", entries=entries, overrides=overrides, seeds=range(3))


def measure(run: Run) -> Record:
    """The test, and the error at each of the run's validations."""
    rows = [row for row in run.rows if "validation_mse" in row]
    errors = [round(row["validation_mse"], 4) for row in rows]
    return tested(run) | {"steps": [row["step"] for row in rows], "errors": errors}


def page(rows: Rows) -> Page:
    """The test errors, and the validation curves."""
    page = Page(
        "Sinusoids of the slides",
        "Mean 10-shot MSE on 1,000 test tasks, with the median in brackets, for three seeds, after "
        "20,000 outer steps of 4 tasks with 20 points each. Two hidden layers of 64 units: tanh, "
        "or stochastic LWTA. Each method adapts as its preset does. Predicting zero scores 4.25. "
        "Published figures are read off plots.",
    )
    page.table(
        ("Method", "Default", "Challenging", "Published"),
        (
            (NAMES[m], *(with_median(rows[f"{m}, {x}"]) for x in FAMILIES), figures(scores, "g"))
            for m, scores in PUBLISHED.items()
        ),
    )
    for column, (family, axes) in enumerate(zip(FAMILIES, page.panels(2), strict=True)):
        scores = {method: rows[f"{method}, {family}"] for method in PUBLISHED}
        for method, row in scores.items():
            axes.semilogy(row.mean("steps"), row.mean("errors"), label=NAMES[method])
        axes.legend(fontsize="x-small", ncols=2)
        axes.set(title=FAMILIES[family], xlabel="outer step", ylabel="validation MSE")
        ours = scores.pop("stoch_lwta_ml")
        page.claim(
            f"In the {FAMILIES[family]} setting, StochLWTA-ML beats the baseline that is best on "
            "validation",
            (ours, best_on_validation(scores.values())),
            baselines=[(row, PUBLISHED[method][column]) for method, row in scores.items()],
        )
    return page
