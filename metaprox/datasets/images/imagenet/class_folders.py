"""A folder of images for each WordNet ID, with or without train, val and test above."""

from collections import defaultdict
from collections.abc import Sequence

from metaprox.datasets.images.files import File
from metaprox.datasets.images.splits import SPLIT_OF_WORD, ClassSplit
from metaprox.datasets.images.types import SPLITS, RawSplit, SplitReader


def find(files: Sequence[File], published: ClassSplit) -> SplitReader | None:
    """Splits by the folders if all three are there and disjoint, else by the published lists."""
    classes = defaultdict(list)
    given = defaultdict(set)
    for file in files:
        if file.is_image and len(file.parts) > 1:
            classes[file.parts[-2]].append(file.picture())
            if split := SPLIT_OF_WORD.get("".join(file.parts[-3:-2]).lower()):
                given[split].add(file.parts[-2])
    lists = {split: classes.keys() & published[split] for split in SPLITS}
    if len(given) == len(SPLITS) and not given["train"] >= given["validation"] | given["test"]:
        lists = given
    return (lambda split: RawSplit.of(classes, lists[split])) if any(lists.values()) else None
