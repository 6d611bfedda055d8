"""One HTML file that shows the queries under their predicted classes, for a person to check."""

import base64
import dataclasses
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jinja2
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.types import Picture
from metaprox.datasets.tables.writing import FORMULA, NUMBER
from metaprox.kinds.examples import Examples, Reader

MAX_SHOWN = 1000
_SIDE = 144


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labelled:
    """A support set as a table has it, without the photos themselves.

    Attributes:
        names: What messages call each example.
        cells: Its text or its path, if it has one.
        labels: Its one class, or its labels.
        tasks: Its task, if the table names them.
        several: Whether an example may have several labels, or none.
        label_columns: If each label has a column, their names.
    """

    names: Sequence[str]
    cells: Sequence[str | None]
    labels: Sequence[Sequence[str]]
    tasks: Sequence[str] | None
    several: bool
    label_columns: Sequence[str]

    @classmethod
    def of(cls, examples: Examples, reader: Reader) -> Self:
        """Those that the `reader` listed."""
        return cls(
            names=list(examples.names),
            cells=list(map(reader.cell, examples.items)),
            labels=examples.label_sets or [[label] for label in examples.labels],
            tasks=None if examples.tasks is None else examples.tasks.tolist(),
            several=bool(examples.label_sets),
            label_columns=examples.label_columns,
        )


def gallery(
    asked: Examples,
    answers: pd.DataFrame,
    notes: list[str],
    reader: Reader,
    classes: Sequence[str],
    known: Labelled | None,
) -> bytes:
    """The page of `predict`'s `answers`, whose row i is that of query i.

    The table that it saves has the `known` examples and the checked queries, as `reader` reads one.
    """
    several = bool(known and known.several)
    answered = answers.dropna(subset="prediction").sort_values("probability", kind="stable")
    names = np.array(classes, object)
    chances = answered[[f"p_{name}" for name in classes]] if several else None
    if chances is not None:
        answered = answered.assign(likeliest=names[chances.to_numpy().argmax(-1)])
    unknown = answered.none_of_these.fillna(False).astype(bool)
    groups = [
        ("Label these next", answered.dropna(subset="label_next").sort_values("label_next")),
        ("None of these", answered[unknown]),
        *answered[~unknown].groupby("likeliest" if several else "prediction"),
    ]
    groups = [(title, rows) for title, rows in groups if len(rows)]
    most = len(answered) if len(answered) <= MAX_SHOWN else max(1, MAX_SHOWN // len(groups))
    shown = sorted({row for _, rows in groups for row in rows.index[:most]})
    photos = {row: asked.items[row] for row in shown if isinstance(asked.items[row], Picture)}
    thumbnails = try_shaping(photos.values(), Shaping(_SIDE // 4, _thumbnail))
    sources = {row: _data_url(x) for row, x in zip(photos, thumbnails, strict=True)}

    def card(row: Any) -> dict[str, Any]:
        name, item = asked.names[row.Index], asked.items[row.Index]
        caption = item[:300] if isinstance(item, str) else Path(name).name
        return {"answer": row, "name": name, "caption": caption, "source": sources.get(row.Index)}

    def as_row(row: int) -> dict[str, Any]:
        labels = [answered.prediction[row]] if chances is None else names[chances.loc[row] > 0.5]
        task = None if asked.tasks is None else asked.tasks[row]
        return {"cell": reader.cell(asked.items[row]), "labels": list(labels), "task": task}

    examples = []
    if known:
        rows = zip(known.cells, known.labels, known.tasks or itertools.repeat(None), strict=False)
        examples = [{"cell": x, "labels": labels, "task": task} for x, labels, task in rows if x]
    sheet = {
        "columns": {
            "cell": reader.column,
            "label": reader.label_column,
            "task": reader.task_column,
        },
        "labelColumns": known.label_columns if known else [],
        "several": several,
        "classes": classes,
        "examples": examples,
        "queries": {row: as_row(row) for row in shown},
        "number": NUMBER.pattern,
        "formula": FORMULA.pattern,
    }
    columns = ["prediction", "probability", "label_set"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaprox.prediction"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    html = environment.get_template("gallery.html").render(
        notes=notes,
        sheet=sheet,
        count=len(answered),
        protocol=answered.protocol.iloc[0],
        errors=[(asked.names[row], text) for row, text in answers.error.dropna().items()],
        groups=[
            (title, len(rows), list(map(card, rows[columns].head(most).itertuples())))
            for title, rows in groups
        ],
    )
    return html.encode(errors="backslashreplace")


def _thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(ImageOps.contain(image.convert("RGB"), (_SIDE, _SIDE)))


def _data_url(pixels: np.ndarray | Exception) -> str | None:
    if isinstance(pixels, Exception):
        return None
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
