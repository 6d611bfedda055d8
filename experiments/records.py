"""The record presets beside the published figures. It reuses the runs of `presets.py`."""

from study import binary
from study.lab import Arm, Lab
from study.page import Page

EPISODES = 2000
# The preset, its test shots and protocol, and a published figure for the same benchmark.
ROWS = (
    ("omniglot:20w1s", 1, "support", "97.79, StochLWTA-ML"),
    ("omniglot:20w1s", 5, "support", "98.97, StochLWTA-ML"),
    ("cifar_fs:5w1s", 1, "support", "58.9, MAML, transductive"),
    ("cifar_fs:5w1s", 5, "support", "71.5, MAML, transductive"),
    ("sinusoid:minibatch_prox", 10, "support", "0.027, MinibatchProx"),
    ("omniglot:reptile,5w1s,paper", 1, "single_query", "95.39, Reptile"),
)


def study(lab: Lab) -> Page:
    """One model per preset, tested at each number of shots."""
    page = Page(
        "Records",
        f"Accuracy in percent, or MSE, of one run with seed 0, on {EPISODES:,} test episodes. "
        "A preset's rows share one model.",
    )
    rows = []
    for preset, shots, protocol, published in ROWS:
        score = lab.score(Arm(preset, seeds=1), shots=shots, protocol=protocol, episodes=EPISODES)
        costs = (score.entry(name, ",.0f") for name in ("parameters", "step"))
        rows.append((f"`{preset}`", shots, f"`{protocol}`", score, published, *costs))
    page.table(("Preset", "Shots", "Protocol", "Score", "Published", "Parameters", "Steps"), rows)
    return page


if __name__ == "__main__":
    binary.run(study)
