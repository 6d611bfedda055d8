"""A classifier as ONNX: its encoders, its kernel head and its calibration."""

import jax

from metaprox.prediction.export.files import checked_path, write_onnx
from metaprox.prediction.export.inputs import of_encoders
from metaprox.prediction.saved import Fit
from metaprox.store.folder import FilePath


def export_classifier(fit: Fit, path: FilePath) -> None:
    """The outputs are the `probabilities` `[rows, classes]`, the `novelty` and `none_of_these`."""
    path, encoding, judge = (
        checked_path(path, [".onnx"]),
        fit.candidate.encoding,
        fit.candidate.judge,
    )
    front, head = of_encoders(encoding.encoders), judge.head.in_jax()

    def predict(*arrays: jax.Array) -> dict[str, jax.Array]:
        # Wording is that of the first encoder's tokens.
        scores = head(encoding.joined(front.encode(*arrays)), *arrays[:2])
        return {
            "probabilities": judge.confidence.probabilities(scores),
            "novelty": 1 - scores.max(-1),
            "none_of_these": judge.confidence.is_unknown(scores),
        }

    about = {"classes": fit.classes, "several_labels": fit.known.several}
    outputs = ["probabilities", "novelty", "none_of_these"]
    write_onnx(path, predict, front, outputs, about, row_by_row=encoding.kind == "images")
