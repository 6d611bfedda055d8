"""StochLWTA-ML's time and parameters. It times untrained models: keep the machine idle."""

import time
from collections.abc import Callable

import optax

from benchmark.machine import processor
from metaprox.kinds.loading import load_data
from metaprox.runs.scoring import Scorer
from metaprox.runs.stepping import Stepper
from study import arms, binary
from study.lab import Arm, Lab
from study.page import Page
from study.scores import true

# Milliseconds to train and to predict, and parameters on Omniglot.
PUBLISHED = {
    "platipus": (1603, 603, 560_025),
    "bmaml": (1450, 514, 560_025),
    "abml": (678, 266, 224_010),
    "maml": (288, 103, 112_005),
    "fomaml": (284, 102, 112_005),
    "reptile": (284, 102, 113_221),
    "stoch_lwta_ml": (283, 113, 54_549),
}
BAYESIAN = ("ABML", "BMAML", "PLATIPUS")
STEPS, EPISODES, REPEATS = 10, 25, 3


def cost(lab: Lab, arm: Arm) -> tuple[float, float, int]:
    """Milliseconds per outer step and per test episode, and the trainable parameters."""
    config = lab.config(arm, episodes=EPISODES)
    data = load_data(config)
    program, scorer = Stepper([config], data), Scorer(config, data)
    (start,), steps = program.starts, min(STEPS, config.train.log_every)
    training = _milliseconds(lambda: program.advance({0: start}, steps)) / steps
    testing = _milliseconds(lambda: scorer.evaluate(start.meta, "test")) / EPISODES
    return training, testing, int(optax.tree.size(start.meta.params))


def study(lab: Lab) -> Page:
    """Times each method, one after another."""
    rows: dict[str, tuple[tuple[float, float, int], tuple[int, ...]]] = {
        arms.NAMES[method]: (cost(lab, arms.classifier(lab, method)), PUBLISHED[method])
        for method in PUBLISHED
        if method != "stoch_lwta_ml"
    }
    for network in arms.NETWORKS:
        published = PUBLISHED["stoch_lwta_ml"] if network == "dense" else ()
        rows[f"StochLWTA-ML, {network}"] = cost(lab, arms.stoch_lwta_ml(lab, network)), published

    page = Page(
        f"Time and parameters on `{lab.dataset}`",
        f"The models of the method table, on one core of an {processor()}; the least of "
        f"{REPEATS} timings. An episode includes adaptation. The published times are from other "
        "hardware and batch sizes, and the published counts are Omniglot's.",
    )
    page.table(
        ("Method", "ms per step", "ms per episode", "Parameters", "Published, in that order"),
        (
            (name, f"{step:.1f}", f"{episode:.1f}", f"{size:,}", " / ".join(map(str, paper)))
            for name, ((step, episode, size), paper) in rows.items()
        ),
    )
    steps, sizes = ({name: ours[i] for name, (ours, _) in rows.items()} for i in (0, 2))
    for name in (f"StochLWTA-ML, {network}" for network in arms.NETWORKS):
        saved = 1 - steps[name] / (sum(steps[other] for other in BAYESIAN) / len(BAYESIAN))
        page.claim(
            f"{name} trains in 77% less time than ABML, BMAML and PLATIPUS",
            f"{saved:.0%} less per step than their mean",
            true(saved >= 0.77),
        )
    ratio = sizes["BMAML"] / sizes["StochLWTA-ML, dense"]
    page.claim(
        "It has an order of magnitude fewer parameters than BMAML",
        f"BMAML has {ratio:.1f} times as many here; the ratio is set by widths and particles",
        true(ratio >= 10),
    )
    return page


def _milliseconds(call: Callable[[], object]) -> float:
    call()  # Compiles.
    spans = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        call()
        spans.append(time.perf_counter() - start)
    return 1e3 * min(spans)


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
