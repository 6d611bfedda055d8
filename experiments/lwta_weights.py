"""StochLWTA-ML's table of Gaussian against point weights, with calibration."""

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import gain

# On Omniglot, at 1 and 5 shots.
PUBLISHED = {
    ("relu", "point"): "95.63 / 96.17",
    ("relu", "gaussian"): "95.80 / 96.48",
    ("stochastic_lwta", "point"): "97.68 / 98.85",
    ("stochastic_lwta", "gaussian"): "97.79 / 98.97",
}


def study(lab: Lab) -> Page:
    """Both kinds of unit with both kinds of weight, on both networks."""
    page = Page(f"Gaussian weights on `{lab.dataset}`", arms.describe(lab))
    rows, by_weights, by_units = [], {}, {}
    for network in arms.NETWORKS:
        one_shot = {}
        for (activation, weights), published in PUBLISHED.items():
            settings = {"model.activation": activation, "model.weights": weights}
            one, five = (
                lab.score(arms.stoch_lwta_ml(lab, network, shots=k) | settings, shots=k)
                for k in (1, 5)
            )
            one_shot[activation, weights] = one
            paper = published * (network == "dense" and lab.dataset == "omniglot")
            calibration = one.entry("ece", ".3f"), one.entry("nll", ".3f")
            rows.append((network, f"`{activation}`", weights, one, five, *calibration, paper))
        winners = one_shot["stochastic_lwta", "point"]
        by_weights[network] = gain(one_shot["stochastic_lwta", "gaussian"], winners)
        by_units[network] = gain(winners, one_shot["relu", "point"])
    page.table(("Network", "Units", "Weights", "1-shot", "5-shot", "ECE", "NLL", "Published"), rows)
    page.claim_gains("Stochastic LWTA beats ReLU", by_units)
    page.claim_gains("Gaussian weights add to that", by_weights)
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
