"""Processor time to embed, preprocessing included: metaprox beside PyTorch and ONNX Runtime.

    taskset -c 0 python experiments/encoders/throughput.py PHOTOS TEXTS.csv [MODEL ...]

PHOTOS is a folder of JPEG files. It needs the `benchmark` group. All are warmed up, then take
turns, and none uses a cache. The others get texts sorted by length, and photos by ones or fours.
"""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
from reference import PUBLISHED, reference_encoder

from metaprox.encoders import load_encoder

_OUTPUTS = ("last_hidden_state", "pooler_output")
_BATCHES = {"images": (1, 4), "text": (32,)}
_RESULTS = Path(__file__).parents[1] / "speed" / "results" / "encoders.json"


def in_onnx_runtime(model: Any) -> Callable[..., Any]:
    """`model`, exported at its first call and run on one thread with every optimisation."""
    sessions, options = list[Any](), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    def run(**inputs: torch.Tensor) -> Any:
        names = list(inputs)
        if not sessions:
            axes = {x: {0: "n"} | ({1: "t"} if inputs[x].ndim == 2 else {}) for x in names}
            with tempfile.TemporaryDirectory() as folder:
                file, naming = f"{folder}/model.onnx", {"input_names": names, "dynamic_axes": axes}
                torch.onnx.export(
                    _Named(model, names), (*inputs.values(),), file, dynamo=False, **naming
                )
                sessions.append(onnxruntime.InferenceSession(file, options))
        (found,) = sessions[0].run(None, {name: x.numpy() for name, x in inputs.items()})
        return SimpleNamespace(**dict.fromkeys(_OUTPUTS, torch.from_numpy(found)))

    return run


class _Named(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        output = self.model(**dict(zip(self.names, inputs, strict=True)))
        return output[_OUTPUTS[self.model.config.model_type == "resnet"]]


def compare(name: str, inputs: dict[str, list[Any]], rounds: int) -> dict[str, float]:
    """By contender, the milliseconds for one input. All must give the same vectors."""
    encoder = load_encoder(name)
    items = inputs[encoder.reads]

    def in_batches(embed: Callable[..., np.ndarray], size: int) -> np.ndarray:
        return np.concatenate([embed(items[i : i + size]) for i in range(0, len(items), size)])

    peers = {
        "PyTorch": reference_encoder(name),
        "ONNX Runtime": reference_encoder(name, in_onnx_runtime),
    }
    contenders = {"metaprox": lambda: encoder.embed(items, cache=False)} | {
        f"{who}, batches of {size}": functools.partial(in_batches, embed, size)
        for who, embed in peers.items()
        for size in _BATCHES[encoder.reads]
    }
    ours, *theirs = (embed() for embed in contenders.values())
    for vectors in theirs:
        np.testing.assert_allclose(ours, vectors, atol=1e-3)
    times = zip(*([_seconds(x) for x in contenders.values()] for _ in range(rounds)), strict=True)
    medians = (round(1e3 * statistics.median(own) / len(items), 3) for own in times)
    return dict(zip(contenders, medians, strict=True))


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    """Writes the measurements beside those of the other benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("models", nargs="*", default=PUBLISHED)
    parser.add_argument("--photo_count", type=int, default=8)
    parser.add_argument("--text_count", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    texts = pd.read_csv(given.texts).text.sample(given.text_count, random_state=0)
    photos = sorted(given.photos.rglob("*.jpg"))[: given.photo_count]
    inputs: dict[str, list[Any]] = {"images": photos, "text": sorted(texts, key=len)}
    times = {}
    for name in given.models:
        times[name] = compare(name, inputs, given.rounds)
        print(name, times[name], flush=True)
    versions = {name: version(name) for name in ("onnxruntime", "transformers")}
    _RESULTS.write_text(json.dumps({"ms": times, "versions": versions}, indent=1) + "\n")


if __name__ == "__main__":
    main()
