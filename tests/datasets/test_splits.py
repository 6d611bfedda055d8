import random

import pytest

from metaprox.datasets.images.splits import complete_split, published_split


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("omniglot_vinyals", [1028, 172, 423]),
        ("cifar_fs", [64, 16, 20]),
        ("fc100", [60, 20, 20]),
        ("mini_imagenet", [64, 16, 20]),
        ("tiered_imagenet", [351, 97, 160]),
    ],
)
def test_published_splits_are_whole_and_disjoint(name, sizes):
    lists = published_split(name)
    assert [len(lists[split]) for split in ("train", "validation", "test")] == sizes
    assert len(set().union(*lists.values())) == sum(sizes)


def split(names, seed=0, ways=2):
    return complete_split({"train": names}, seed=seed, min_classes=ways, source="data")


def test_own_splits_partition_the_classes_whatever_their_order():
    draw = random.Random(0)
    for seed in range(50):
        ways = draw.randint(2, 20)
        names = [f"class {index}" for index in range(draw.randint(3 * ways, 200))]
        lists = split(names, seed, ways)
        assert sorted(name for part in lists.values() for name in part) == sorted(names)
        assert min(map(len, lists.values())) >= ways
        assert split(draw.sample(names, len(names)), seed, ways) == lists
        fewer_ways = split(names, seed)
        assert set(fewer_ways["test"]) <= set(lists["test"])
        assert set(fewer_ways["validation"]) <= set(lists["validation"])


def test_the_split_seed_picks_the_classes():
    names = [f"class {index}" for index in range(50)]
    assert split(names, seed=0)["test"] != split(names, seed=1)["test"]
