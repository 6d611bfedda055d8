"""Processor time to embed, preprocessing included: metaprox beside transformers on PyTorch.

    taskset -c 0 python experiments/encoders/throughput.py PHOTOS TEXTS.csv [MODEL ...]

PHOTOS is a folder of JPEG files. It needs the `benchmark` group. Both sides are warmed up, then
take turns, and neither uses a cache. PyTorch is timed at several batch sizes, with texts sorted by
length, and its best counts.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from reference import PUBLISHED, reference_encoder

from metaprox.encoders import load_encoder

_BATCHES = {"images": (1, 4), "text": (32,)}


def compare(name: str, inputs: dict[str, list[Any]], rounds: int) -> str:
    """A row of the table."""
    encoder, reference = load_encoder(name), reference_encoder(name)
    items = inputs[encoder.reads]

    def in_batches(size: int) -> np.ndarray:
        return np.concatenate([reference(items[i : i + size]) for i in range(0, len(items), size)])

    contenders: list[Callable[[], np.ndarray]] = [lambda: encoder.embed(items, cache=False)]
    contenders += [functools.partial(in_batches, size) for size in _BATCHES[encoder.reads]]
    ours, *theirs = (embed() for embed in contenders)
    times = [[_seconds(embed) for embed in contenders] for _ in range(rounds)]
    own, *others = (1e3 * statistics.median(x) / len(items) for x in zip(*times, strict=True))
    cells = f"{own:.1f} | {min(others):.1f} | {min(others) / own:.2f}"
    return f"| `{name}` | {cells} | {np.abs(ours - theirs[0]).max():.0e} |"


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("models", nargs="*", default=PUBLISHED)
    parser.add_argument("--photo_count", type=int, default=16)
    parser.add_argument("--text_count", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)
    texts = pd.read_csv(given.texts).text.sample(given.text_count, random_state=0)
    photos = sorted(given.photos.rglob("*.jpg"))[: given.photo_count]
    inputs: dict[str, list[Any]] = {"images": photos, "text": sorted(texts, key=len)}
    print(
        "| Model | metaprox, ms | PyTorch, ms | Speed-up | Largest difference |"
        + "\n"
        + "|---" * 5
        + "|"
    )
    for name in given.models:
        print(compare(name, inputs, given.rounds), flush=True)


if __name__ == "__main__":
    main()
