"""One HTML file that shows the queries under their predicted classes, least certain first."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.types import Picture
from metaprox.kinds.examples import Examples

MAX_SHOWN = 1000
_SIDE = 144


def gallery(asked: Examples, answers: pd.DataFrame, notes: list[str]) -> bytes:
    """The page of `predict`'s `answers`, whose row i is that of query i."""
    answered = answers.dropna(subset="prediction").sort_values("probability", kind="stable")
    unknown = answered.none_of_these.fillna(False).astype(bool)
    groups = [
        ("Label these next", answered.dropna(subset="label_next").sort_values("label_next")),
        ("None of these", answered[unknown]),
        *answered[~unknown].groupby("prediction"),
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

    columns = ["prediction", "probability", "label_set"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaprox.prediction"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    html = environment.get_template("gallery.html").render(
        notes=notes,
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
