"""A user's photos or texts, listed for an encoder but not yet embedded."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.examples import as_labelled, as_pictures
from metaprox.encoders import Encoder
from metaprox.encoders.encoder import checked
from metaprox.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SIDE = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """Photos or texts.

    Attributes:
        frame: A row for each, with the columns that lead an output.
        items: What `Encoder.stream` takes.
        names: What messages call each.
        labels: The class of each, if they are labelled.
    """

    frame: pd.DataFrame
    items: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[str] = ()

    def classes(self) -> list[str]:
        """The labels, once each and sorted. There must be two."""
        if len(classes := sorted(set(self.labels))) < 2:
            raise InputError(
                f"The support set has only the class {classes[0]!r}. Give examples of at least "
                "two; a folder has one subfolder per class."
            )
        return classes


class PhotoReader:
    """Reads folders, zips, paths and arrays."""

    def labelled(self, source: Any) -> Examples:
        """From a folder of classes, or `(images, labels)`."""
        known = as_labelled(source)
        return self._examples(list(known.pictures), known.labels)

    def unlabelled(self, source: Any) -> Examples:
        """From a file, a folder or a sequence."""
        return self._examples(as_pictures(source, "query"), ())

    def name_examples(self, classes: Sequence[str]) -> dict[str, Any]:
        """By class, an example that its name gives for free."""
        return {}

    def texts(self, items: Sequence[Any]) -> Sequence[str] | None:
        """The wording of `items`, where they have one."""
        return None

    def thumbnails(self, items: Sequence[Any]) -> np.ndarray | None:
        """`[n, side, side]`: how they look, whatever their size and brightness."""
        return np.stack([checked(x) for x in try_shaping(items, Shaping(_SIDE, _thumbnail))])

    def _examples(self, pictures: Sequence[Any], labels: Sequence[str]) -> Examples:
        import pandas as pd  # Slow to import, and training does without it.

        names = [picture.name for picture in pictures]
        # As objects, because a file's name need not be valid text.
        frame = pd.DataFrame({"file": names}, dtype=object)
        return Examples(frame=frame, items=pictures, names=names, labels=labels)


@dataclasses.dataclass(frozen=True)
class TextReader:
    """Reads tables and sequences, with the methods of `PhotoReader`."""

    text_column: str
    label_column: str

    def labelled(self, source: Any) -> Examples:
        """From a table, or `(texts, labels)`."""
        return self._examples(source, self.label_column)

    def unlabelled(self, source: Any) -> Examples:
        """From a table, or a sequence of texts."""
        return self._examples(source, None)

    def name_examples(self, classes: Sequence[str]) -> dict[str, Any]:
        """`lost_card` and `LostCard` read as "lost card". `7`, `B` and `class_2` say nothing."""
        spaced = {name: re.sub(r"(?<=[a-z])(?=[A-Z])|[_/]", " ", name).lower() for name in classes}
        words = {name: tuple(re.findall(r"[^\W\d]{2,}", text)) for name, text in spaced.items()}
        uses = collections.Counter(words.values())
        return {name: spaced[name] for name, own in words.items() if own and uses[own] == 1}

    def texts(self, items: Sequence[Any]) -> Sequence[str] | None:
        """They are their own wording."""
        return items

    def thumbnails(self, items: Sequence[Any]) -> np.ndarray | None:
        """They have none."""
        return None

    def _examples(self, source: Any, label_column: str | None) -> Examples:
        from metaprox.datasets.text.reading import read_texts  # Imports pandas.

        table = read_texts(source, self.text_column, label_column)
        names = [f"row {n}: {text[:80]}" for n, text in zip(table.rows, table.texts, strict=True)]
        return Examples(frame=table.frame, items=table.texts, names=names, labels=table.labels)


def _thumbnail(image: Image.Image) -> np.ndarray:
    grey = np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX), float)
    return grey - grey.mean()


Reader = PhotoReader | TextReader


def reader_for(encoder: Encoder, text_column: str = "text", label_column: str = "label") -> Reader:
    """What reads this encoder's inputs."""
    return TextReader(text_column, label_column) if encoder.reads == "text" else PhotoReader()
