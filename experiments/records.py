"""The best runs beside the published figures: those that are kept, and then record presets."""

import dataclasses

import pandas as pd

from metaprox.reports import results
from study import binary
from study.lab import Arm, Lab, Settings
from study.ledger import TRAINED
from study.measurements import Measurement, gain
from study.page import Page

EPISODES = 2000


@dataclasses.dataclass(frozen=True)
class Kept:
    """A run in `trained`, with a `published` figure for each test's shots and protocol.

    `body` names the run whose parameters it started from.
    """

    name: str
    about: str
    published: dict[tuple[int, str], str]
    body: str | None = None


_STOCH_LWTA_ML = {(1, "support"): "54.11, StochLWTA-ML", (5, "support"): "66.70, StochLWTA-ML"}
KEPT = (
    Kept(
        "mini_imagenet-poster",
        "MinibatchProx, as on the poster",
        {(1, "single_query"): "48.51, MinibatchProx", (1, "transductive"): "50.77, MinibatchProx"},
    ),
    Kept(
        "mini_imagenet-record",
        "`prox_head`, the preset `mini_imagenet:5w1s`",
        _STOCH_LWTA_ML,
    ),
    Kept(
        "mini_imagenet-minibatch_prox",
        "MinibatchProx, on that pre-trained body",
        {(1, "support"): "48.51, MinibatchProx", (5, "support"): "64.15, MinibatchProx"},
        body="mini_imagenet-record",
    ),
    Kept(
        "mini_imagenet-stochastic",
        "The record, with stochastic LWTA and Gaussian weights",
        _STOCH_LWTA_ML,
    ),
    Kept(
        "mini_imagenet-stoch_lwta_ml",
        "StochLWTA-ML, on that pre-trained body",
        _STOCH_LWTA_ML,
        body="mini_imagenet-stochastic",
    ),
)


@dataclasses.dataclass(frozen=True)
class Model:
    """A preset with `changes`, and by test shots a `published` figure for the same benchmark."""

    preset: str
    published: dict[int, str]
    changes: Settings = dataclasses.field(default_factory=dict)
    protocol: str = "support"
    also_one_view: bool = False


_OMNIGLOT = {1: "97.79, StochLWTA-ML", 5: "98.97, StochLWTA-ML"}
_CIFAR = {1: "58.9, MAML, transductive", 5: "71.5, MAML, transductive"}
_EIGHT_VIEWS = {"learner.samples": 1, "eval.turn": True, "eval.flip": True}
MODELS = (
    Model(
        "mini_imagenet:minibatch_prox,5w1s,record",
        {1: "48.51, MinibatchProx", 5: "64.15, MinibatchProx"},
        also_one_view=True,
    ),
    Model(
        "mini_imagenet:reptile,5w1s,record",
        {1: "47.07, Reptile", 5: "62.74, Reptile"},
        also_one_view=True,
    ),
    Model("omniglot:20w1s", _OMNIGLOT),
    Model(
        "omniglot:20w1s",
        _OMNIGLOT,
        {"train.steps": 100_000, "train.validate_every": 50_000} | _EIGHT_VIEWS,
        also_one_view=True,
    ),
    Model("omniglot:reptile,5w1s,paper", {1: "95.39, Reptile"}, protocol="single_query"),
    Model("cifar_fs:5w1s", _CIFAR),
    Model(
        "cifar_fs:5w1s",
        {1: _CIFAR[1]},
        {"train.steps": 8400, "train.validate_every": 4200, "eval.flip": True, "eval.shift": 1},
        also_one_view=True,
    ),
    Model("sinusoid:minibatch_prox,record", {10: "0.027, MinibatchProx"}),
)


def kept_rows(tests: pd.DataFrame) -> list[tuple[object, ...]]:
    """A row for each of the `tests`, from `results`, that a kept run is known for."""
    standard = tests.query(f"episodes == {EPISODES} and eval_seed == 0 and views == 1")

    def stored(name: str, shots: int, protocol: str) -> Measurement | None:
        found = standard.query("run == @name and shots == @shots and protocol == @protocol")
        return Measurement(found.head(1)) if len(found) else None

    rows: list[tuple[object, ...]] = []
    for run in KEPT:
        for (shots, protocol), published in run.published.items():
            if score := stored(run.name, shots, protocol):
                body = run.body and stored(run.body, shots, protocol)
                added = body and gain((score, body))
                over = f"<br>{added.mean:+.2f} ± {added.ci95:.2f} over its body" if added else ""
                test = f"{shots}-shot" + f", `{protocol}`" * (protocol != "support")
                sizes = score.entry("parameters"), score.entry("step")
                rows.append((f"`{run.name}`", run.about, test, f"{score}{over}", published, *sizes))
    return rows


def study(lab: Lab) -> Page:
    """Each model, tested at each number of shots."""
    page = Page(
        lab,
        "Records",
        f"Accuracy in percent, or MSE, of one run with seed 0, on {EPISODES:,} test episodes. "
        "These runs are [kept](#the-kept-runs), and are tested in one view.",
    )
    header = ("Run", "What", "Test", "Score", "Published", "Parameters", "Steps")
    page.table(header, kept_rows(results(TRAINED)))
    page.text("These runs are not kept. Published figures are for one view.")
    rows = []
    for model in MODELS:
        arm = Arm(model.preset, model.changes)
        config, test = lab.config(arm), {"protocol": model.protocol, "episodes": EPISODES}
        scores = {f"{k}-shot": lab.score(arm, shots=k, **test) for k in model.published}
        if model.also_one_view:
            scores["one view"] = lab.score(arm, shots=1, **test, turn=False, flip=False, shift=0)
        changes = {**model.changes, "eval.protocol": model.protocol}
        shown = [f"`{key}={value}`" for key, value in changes.items() if value != "support"]
        first = next(iter(scores.values()))
        rows.append(
            (
                f"`{model.preset}`" + f" with {', '.join(shown)}" * bool(shown),
                f"`{config.learner.name}`",
                "<br>".join(f"{label}: {score}" for label, score in scores.items()),
                "<br>".join(model.published.values()),
                first.entry("parameters"),
                f"{config.train.steps:,}",
            )
        )
    page.table(("Preset", "Method", "Score", "Published", "Parameters", "Steps"), rows)
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("mini_imagenet", "omniglot", "cifar_fs", "sinusoid"), one_page=True)
