"""StochLWTA-ML's two figures of sinusoid regression."""

from metaprox.runs import Run
from stochlwta import arms
from study import binary
from study.claims import Claim
from study.lab import Lab, Settings
from study.measurements import Record, best_on_validation
from study.page import NAMES, Page, figures, with_median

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


def validation_curve(run: Run, _: Settings) -> Record:
    """The error at each of the run's validations."""
    rows = [row for row in run.rows if "validation_mse" in row]
    return {
        "steps": [row["step"] for row in rows],
        "errors": [round(row["validation_mse"], 4) for row in rows],
    }


def study(lab: Lab) -> Page:
    """Six methods on both families, with their validation curves."""
    steps = arms.regressor(lab, "maml", "finn").settings["train.steps"]
    page = Page(
        lab,
        "Sinusoids of the slides",
        "Mean 10-shot MSE on 1,000 test tasks, with the median in brackets, for three seeds, after "
        f"{steps:,} outer steps of 4 tasks with 20 points each. Two hidden layers of 64 units: "
        "tanh, or stochastic LWTA. Each method adapts as its preset does. Predicting zero scores "
        "4.25. Published figures are read off plots.",
    )
    columns = []
    for column, (family, axes) in enumerate(zip(FAMILIES, page.panels(2), strict=True)):
        scores = {}
        for method in PUBLISHED:
            arm = arms.regressor(lab, method, family)
            scores[method], curves = lab.score(arm), lab.measure(arm, validation_curve)
            if curves.is_scored and (errors := curves.mean("errors")):
                axes.semilogy(curves.mean("steps"), errors, label=NAMES[method])
                axes.legend(fontsize="x-small", ncols=2)
        axes.set(title=FAMILIES[family], xlabel="outer step", ylabel="validation MSE")
        columns.append(scores)
        rivals = {method: score for method, score in scores.items() if method != "stoch_lwta_ml"}
        page.claim(
            Claim(
                text=f"In the {FAMILIES[family]} setting, StochLWTA-ML beats the baseline that is "
                "best on validation",
                pairs=[(scores["stoch_lwta_ml"], rivals[best_on_validation(rivals)])],
                baselines=[(score, PUBLISHED[method][column]) for method, score in rivals.items()],
            )
        )
    page.table(
        ("Method", "Default", "Challenging", "Published"),
        (
            (NAMES[method], *(with_median(x[method]) for x in columns), figures(published, "g"))
            for method, published in PUBLISHED.items()
        ),
    )
    return page


if __name__ == "__main__":
    binary.run(study)
