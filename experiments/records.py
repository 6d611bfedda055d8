"""The record presets beside the published figures. It reuses the runs of `presets.py`."""

from study import binary
from study.lab import Arm, Lab, Settings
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
# A preset, the shorter training that leaves time for views within an hour, and the views.
VIEWS = (
    (
        "omniglot:20w1s",
        {"train.steps": 36_000, "train.validate_every": 18_000, "learner.samples": 1},
        {"eval.turn": True, "eval.flip": True},
    ),
    (
        "cifar_fs:5w1s",
        {"train.steps": 8400, "train.validate_every": 4200},
        {"eval.flip": True, "eval.shift": 1},
    ),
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
    page.text(
        "The same networks, trained for fewer steps and tested on several views of each episode. "
        "They were not tested at 5 shots, and the published figures above are for one view."
    )
    page.table(
        ("Preset", "Changes", "1-shot score", "With one view"), [_views(lab, *row) for row in VIEWS]
    )
    return page


def _views(lab: Lab, preset: str, training: Settings, views: Settings) -> tuple[object, ...]:
    arm = Arm(preset, {**training, **views}, seeds=1)
    test = {"shots": 1, "protocol": "support", "episodes": EPISODES}
    changes = ", ".join(f"`{key}={value}`" for key, value in arm.settings.items())
    one_view = lab.score(arm, **test, turn=False, flip=False, shift=0)
    return f"`{preset}`", changes, lab.score(arm, **test), one_view


if __name__ == "__main__":
    binary.run(study)
