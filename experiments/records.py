"""The runs that are kept in `trained`, beside the published figures."""

import dataclasses

import pandas as pd

from metaprox.reports import results
from study.page import Page
from study.rows import Row, gain
from trained import TRAINED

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


def kept_rows(tests: pd.DataFrame) -> list[tuple[object, ...]]:
    """A row for each of the `tests`, from `results`, that a kept run is known for."""
    standard = tests.query(f"episodes == {EPISODES} and eval_seed == 0 and views == 1")

    def stored(name: str, shots: int, protocol: str) -> Row | None:
        found = standard.query("run == @name and shots == @shots and protocol == @protocol")
        return Row(found.head(1)) if len(found) else None

    rows: list[tuple[object, ...]] = []
    for run in KEPT:
        for (shots, protocol), published in run.published.items():
            if score := stored(run.name, shots, protocol):
                body = run.body and stored(run.body, shots, protocol)
                added = body and gain((score, body))
                over = f"<br>{added.mean:+.2f} ± {added.ci95:.2f} over its body" if added else ""
                test = f"{shots}-shot" + f", `{protocol}`" * (protocol != "support")
                sizes = score.average("parameters"), score.average("step")
                rows.append((f"`{run.name}`", run.about, test, f"{score}{over}", published, *sizes))
    return rows


def page() -> Page:
    """Each stored test that has a published figure."""
    page = Page(
        "Records",
        f"Accuracy in percent of one run with seed 0, on {EPISODES:,} test episodes, in one view.",
    )
    header = ("Run", "What", "Test", "Score", "Published", "Parameters", "Steps")
    page.table(header, kept_rows(results(TRAINED)))
    return page
