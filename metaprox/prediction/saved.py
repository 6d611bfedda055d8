"""A fitted classifier as a folder: `classifier.json`, and `classifier.npz` with its arrays."""

import dataclasses
import hashlib
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metaprox.encoders.loading import open_with_recipe
from metaprox.errors import InputError
from metaprox.prediction.candidates import Candidate, Together
from metaprox.prediction.gallery import Labelled
from metaprox.prediction.similarity import Points
from metaprox.store.classifier_folder import ABOUT, ARRAYS, check_classifier_folder
from metaprox.store.folder import FORMAT_VERSION, FilePath, Folder
from metaprox.store.outputs import write_outputs


class Fit(NamedTuple):
    """All of a classifier: also its reader's `columns`, and the `table` of its candidates."""

    candidate: Candidate
    classes: list[str]
    columns: dict[str, Any]
    known: Labelled
    table: pd.DataFrame


def write_fit(fit: Fit, folder: FilePath) -> None:
    """The head is not stored, since it is solved again from the examples' vectors."""
    check_classifier_folder(folder)
    own, encoding = fit.candidate, fit.candidate.encoding
    arrays: dict[str, Any] = {"vectors": own.points.vectors, "labels": own.labels, "rows": own.rows}
    arrays |= {} if own.held is None else {"held": own.held}
    for place, encoder in enumerate(encoding.encoders):
        arrays |= {f"{place}:{path}": factor for path, factor in encoder.factors.items()}
    np.savez(packed := io.BytesIO(), **arrays)
    about = {
        "format_version": FORMAT_VERSION,
        "sha256": hashlib.sha256(packed.getvalue()).hexdigest(),
        "encoders": [
            {"name": x.name, "revision": x.revision, "recipe": dataclasses.asdict(x.recipe)}
            for x in encoding.encoders
        ],
        "lengths": encoding.lengths,
        "classes": fit.classes,
        "columns": fit.columns,
        "candidates": json.loads(fit.table.to_json(orient="records", double_precision=15)),
        "texts": own.points.texts,
        "examples": dataclasses.asdict(fit.known),
    }
    # Escaped, because the name of a class's folder need not be valid text.
    text = json.dumps(about, indent=2).encode()
    write_outputs({Path(folder, ARRAYS): packed.getvalue(), Path(folder, ABOUT): text})


def read_fit(path: FilePath) -> Fit:
    """With the revisions and the recipes that it was fitted on."""
    folder = Folder(path)
    if (about := folder.read_versioned(ABOUT)) is None:
        raise InputError(f"{path} is not a saved classifier: it has no {ABOUT}.")
    packed = file.read_bytes() if (file := folder.path / ARRAYS).is_file() else b""
    if hashlib.sha256(packed).hexdigest() != about.get("sha256"):
        raise InputError(
            f"{file} is missing or damaged. Copy it again, or save the classifier anew."
        )
    arrays, encoders = dict(np.load(io.BytesIO(packed))), []
    try:
        for place, named in enumerate(about["encoders"]):
            encoder = open_with_recipe(named["name"], named["revision"], named["recipe"])
            paths = [key for key in arrays if key.startswith(f"{place}:")]
            factors = {key.partition(":")[2]: arrays[key] for key in paths}
            encoders.append(encoder.changed(factors) if factors else encoder)
        candidate = Candidate(
            encoding=Together(encoders, about["lengths"]),
            points=Points(arrays["vectors"], about["texts"]),
            labels=arrays["labels"],
            rows=arrays["rows"],
            held=arrays.get("held"),
        )
        table, known = pd.DataFrame(about["candidates"]), Labelled(**about["examples"])
        return Fit(candidate, about["classes"], about["columns"], known, table)
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder.path / ABOUT} is damaged: {error!r}.") from None
