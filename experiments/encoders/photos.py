"""A meta-trained adapter beside the frozen encoder, at 5 ways with 1 and 5 shots.

    python experiments/encoders/photos.py images grocery.zip RUNS
    python experiments/encoders/photos.py cifar_fs cifar100.zip RUNS --per_class 30 100
    python experiments/encoders/photos.py mini_imagenet mini.zip RUNS --per_class 30 100

Nearly all the time goes to embedding. Stop it at any point, and the same command resumes.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import metaprox
from metaprox.datasets import ImageClasses, ImageDataset, load_images


def subset(dataset: ImageDataset, others: int, tested: int) -> ImageDataset:
    """With so many random images of each training or validation class, and of each test class."""
    random = np.random.default_rng(0)

    def cut(classes: ImageClasses, size: int) -> ImageClasses:
        own = np.split(np.arange(len(classes.images)), np.cumsum(classes.counts)[:-1])
        rows = np.concatenate([np.sort(random.choice(x, size, replace=False)) for x in own])
        counts = np.full(len(own), size)
        return dataclasses.replace(classes, images=classes.images[rows], counts=counts)

    sizes = {"train": others, "validation": others, "test": tested}
    splits = {split: cut(getattr(dataset, split), size) for split, size in sizes.items()}
    return ImageDataset(
        **splits, preprocessing=dataset.preprocessing, fingerprint=f"{dataset.fingerprint}{sizes}"
    )


def main() -> None:
    """Prints a line for each number of shots."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("path")
    parser.add_argument("runs", type=Path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--per_class", type=int, nargs=2, metavar=("OTHERS", "TESTED"))
    given, dataset = parser.parse_args(), None
    if given.per_class:
        dataset = subset(load_images(given.preset, path=given.path), *given.per_class)
    settings = {"data.path": given.path, "model.encoder": given.encoder, "eval.queries": 15}
    settings |= dict(setting.split("=", 1) for setting in given.settings)
    for shots in (1, 5):
        config = metaprox.load_config(f"{given.preset}:5w{shots}s", settings)
        results = metaprox.train(
            config, given.runs / f"{given.preset}-{shots}-shot", dataset=dataset
        )
        scores = {"adapter": results, **results["baselines"]}
        cells = [f"{k} {100 * x['mean']:.1f} ± {100 * x['ci95']:.1f}" for k, x in scores.items()]
        print(f"{shots}-shot, {results['episodes']} episodes: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
