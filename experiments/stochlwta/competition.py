"""StochLWTA-ML's central claim: stochastic LWTA against deterministic LWTA and ReLU."""

from metaprox import Comparison, Entry
from stochlwta import methods
from study.page import Page, figures
from study.rows import Rows

ACTIVATIONS = {"ReLU": "relu", "LWTA": "lwta", "Stochastic LWTA": "stochastic_lwta"}
# Deterministic, then stochastic LWTA.
PUBLISHED = {"1-shot": (96.95, 97.79), "5-shot": (98.63, 98.97)}
measure = methods.measure


def get_comparison() -> Comparison:
    """The slides' own method under each activation. Validation chose one inner rate for all."""
    return Comparison(
        config="omniglot:stoch_lwta_ml,20w1s",
        entries={
            name: Entry("stoch_lwta_ml", {"model.activation": activation}, {})
            for name, activation in ACTIVATIONS.items()
        },
        overrides=methods.SHARED | methods.SETTINGS["stoch_lwta_ml"],
        seeds=range(3),
    )


def page(rows: Rows) -> Page:
    """One table, and three claims."""
    page = Page(
        "Competition on `omniglot`",
        f"{methods.METHOD} Three seeds. A verdict needs LWTA near the first of its published pair, "
        "and ReLU near Reptile's published figure.",
    )
    page.table(
        ("Test", *rows, "Published LWTA pair"),
        ((x, *(row.part(x) for row in rows.values()), figures(PUBLISHED[x])) for x in PUBLISHED),
    )
    relu, lwta, stochastic = (row.part("1-shot") for row in rows.values())
    near = [(relu, methods.PUBLISHED["reptile"][0]), (lwta, PUBLISHED["1-shot"][0])]
    for name, rival in (("deterministic LWTA", lwta), ("ReLU", relu)):
        page.claim(f"Stochastic LWTA beats {name} at 1 shot", (stochastic, rival), baselines=near)
    text = "Deterministic LWTA gains less than a point over ReLU"
    page.claim(text, (lwta, relu), baselines=near, threshold=1, less=True)
    return page
