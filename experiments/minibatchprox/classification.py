"""Meta-MinibatchProx's central claim: that it beats Reptile on mini-ImageNet."""

from metaprox import Comparison, Entry
from metaprox.runs import Run
from minibatchprox import published
from study.page import NAMES, Page, figures
from study.rows import Record, Rows, tested

SHAPES = {f"{w}w{k}s": {"ways": w, "shots": k} for w in (5, 20) for k in (1, 5)}
PUBLISHED = published.PUBLISHED["mini_imagenet"]
SHORT = {"data.image_size": 32, "augment.shift": 4, "eval.flip": True, "eval.episodes": 600}
SHORT |= {"train.steps": 4000, "train.validate_every": 4000, "train.validation_episodes": 600}
METHOD = (
    "Three seeds of the `mini_imagenet` records, cut to 32 pixels and 4,000 outer steps. They are "
    "tested on 600 episodes of 5 queries per class, in two views: as they are, and mirrored."
)


def get_comparison() -> Comparison:
    """Both at the inner rate of their record, which validation chose again."""
    return Comparison(
        config="mini_imagenet:reptile,5w1s,record",
        entries={
            "reptile": Entry("reptile", grid={}),
            "minibatch_prox": Entry("minibatch_prox", {"learner.prox_strength": 3.33}, {}),
        },
        overrides=SHORT,
        seeds=range(3),
    )


def measure(run: Run) -> Record:
    """A test at each shape of episode."""
    return {name: tested(run, **shape) for name, shape in SHAPES.items()}


def page(rows: Rows) -> Page:
    """One table, and a claim for each number of ways."""
    scores = {method: [row.part(shape) for shape in SHAPES] for method, row in rows.items()}
    page = Page(
        "Classification on `mini_imagenet`",
        f"{METHOD} One model serves every shape of episode. The published figures are the poster's "
        "without transduction, at 84 pixels.",
    )
    page.table(
        ("Method", *SHAPES, "Published"),
        ((NAMES[method], *row, figures(PUBLISHED[method])) for method, row in scores.items()),
    )
    ours, reptile = scores["minibatch_prox"], scores["reptile"]
    for ways, columns in ((5, (0, 1)), (20, (2, 3))):
        page.claim(
            f"MinibatchProx beats Reptile at {ways} ways, on average over 1 and 5 shots",
            *((ours[column], reptile[column]) for column in columns),
            baselines=[(reptile[column], PUBLISHED["reptile"][column]) for column in columns],
        )
    return page
