"""A meta-trained adapter beside the frozen encoder, at 5 ways with 1 and 5 shots.

    python experiments/encoders/photos.py images grocery.zip RUNS
    python experiments/encoders/photos.py cifar_fs cifar100.zip RUNS
    python experiments/encoders/photos.py mini_imagenet mini_imagenet.zip RUNS

Nearly all the time goes to embedding. Stop it at any point, and the same command resumes.
"""

import argparse
from pathlib import Path

import metaprox


def main() -> None:
    """Prints a line for each number of shots."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("path")
    parser.add_argument("runs", type=Path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    given = parser.parse_args()
    settings = {"data.path": given.path, "model.encoder": given.encoder, "eval.queries": 15}
    settings |= dict(setting.split("=", 1) for setting in given.settings)
    for shots in (1, 5):
        config = metaprox.load_config(f"{given.preset}:5w{shots}s", settings)
        results = metaprox.train(config, given.runs / f"{given.preset}-{shots}-shot")
        scores = {"adapter": results, **results["baselines"]}
        cells = [f"{k} {100 * x['mean']:.1f} ± {100 * x['ci95']:.1f}" for k, x in scores.items()]
        print(f"{shots}-shot, {results['episodes']} episodes: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
