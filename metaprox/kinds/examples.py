"""A user's photos or texts, listed but not yet turned into a network's inputs."""

from __future__ import annotations

import abc
import collections
import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.examples import as_labelled, as_pictures
from metaprox.datasets.images.files import existing, is_folder_or_zip, single_file
from metaprox.datasets.images.types import Picture
from metaprox.errors import InputError, checked

if TYPE_CHECKING:
    import pandas as pd

_SIDE = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """Photos or texts.

    Attributes:
        frame: A row for each, with the columns that lead an output.
        items: What `Encoding.stream` takes. Each is hashable or has a `name`, which tells repeats.
        names: What messages call each.
        labels: The class of each, if they are labelled.
        tasks: The task of each, if a table names them.
        spare_columns: If it should have and does not, the cells of columns that could name tasks.
    """

    frame: pd.DataFrame
    items: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[str] = ()
    tasks: np.ndarray | None = None
    spare_columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def classes(self) -> list[str]:
        """The labels, once each and sorted. There must be two."""
        if len(classes := sorted(set(self.labels))) < 2:
            raise InputError(
                f"The support set has only the class {classes[0]!r}. Give examples of at least "
                "two; a folder has one subfolder per class."
            )
        return classes


@dataclasses.dataclass(frozen=True)
class Reader(abc.ABC):
    """Lists one sort of example. A table has its classes and any tasks in the named columns."""

    label_column: str = "label"
    task_column: str = ""

    @classmethod
    def of(cls, columns: Mapping[str, str] | ConfigDict) -> Self:
        """With those of the `columns` that it has a field for."""
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: columns[name] for name in names if columns.get(name)})

    @abc.abstractmethod
    def read(self, source: Any, *, labelled: bool) -> Examples:
        """From a file, a folder, a DataFrame, a sequence, or `(items, labels)`."""

    def name_examples(self, classes: Sequence[str]) -> dict[str, Any]:
        """By class, an example that its name gives for free."""
        return {}

    def texts(self, items: Sequence[Any]) -> Sequence[str] | None:
        """The wording of `items`, where they have one."""
        return None

    def thumbnails(self, items: Sequence[Any]) -> np.ndarray | None:
        """`[n, side, side]`: how they look, whatever their size and brightness, if they do."""
        return None

    def _from_table(self, source: Any, column: str, *, labelled: bool) -> Examples:
        """Its items are the cells of `column`."""
        from metaprox.datasets.tables.texts import read_texts  # Training may do without pandas.

        label_column = self.label_column if labelled else None
        table = read_texts(source, column, label_column, task_column=self.task_column)
        return Examples(
            frame=table.frame,
            items=table.texts,
            names=[f"row {n}: {x[:80]}" for n, x in zip(table.rows, table.texts, strict=True)],
            labels=table.labels,
            tasks=table.tasks,
            spare_columns=table.spare_columns,
        )


@dataclasses.dataclass(frozen=True)
class TextReader(Reader):
    """Reads tables and sequences of texts."""

    text_column: str = "text"

    def read(self, source: Any, *, labelled: bool) -> Examples:
        """From a table, a sequence of texts, or `(texts, labels)`."""
        return self._from_table(source, self.text_column, labelled=labelled)

    def name_examples(self, classes: Sequence[str]) -> dict[str, Any]:
        """`lost_card` and `LostCard` read as "lost card". `7`, `B` and `class_2` say nothing."""
        spaced = {name: re.sub(r"(?<=[a-z])(?=[A-Z])|[_/]", " ", name).lower() for name in classes}
        words = {name: tuple(re.findall(r"[^\W\d]{2,}", text)) for name, text in spaced.items()}
        uses = collections.Counter(words.values())
        return {name: spaced[name] for name, own in words.items() if own and uses[own] == 1}

    def texts(self, items: Sequence[Any]) -> Sequence[str]:
        """They are their own wording."""
        return items


class PhotoReader(Reader):
    """Reads folders, zips, paths and arrays, and tables whose column `file` has paths."""

    def read(self, source: Any, *, labelled: bool) -> Examples:
        """A table's paths start from its own folder."""
        import pandas as pd

        if isinstance(source, pd.DataFrame) or lists_photos(source):
            listed = self._from_table(source, "file", labelled=labelled)
            folder = Path() if isinstance(source, pd.DataFrame) else existing(source).parent
            pictures = [Picture(str(folder / x), _reading(folder, x)) for x in listed.items]
            return dataclasses.replace(listed, items=pictures, names=[x.name for x in pictures])
        known = as_labelled(source) if labelled else None
        pictures = list(known.pictures) if known else as_pictures(source, "query")
        names = [picture.name for picture in pictures]
        # As objects, because a file's name need not be valid text.
        frame = pd.DataFrame({"file": names}, dtype=object)
        return Examples(
            frame=frame, items=pictures, names=names, labels=known.labels if known else ()
        )

    def thumbnails(self, items: Sequence[Any]) -> np.ndarray:
        """Grey, less their mean."""
        return np.stack([checked(x) for x in try_shaping(items, Shaping(_SIDE, _thumbnail))])


def lists_photos(source: Any) -> bool:
    """Whether it is a table's file, and neither a photo nor a folder or zip of them."""
    if not isinstance(source, str | os.PathLike):
        return False
    return not (is_folder_or_zip(path := existing(source)) or single_file(path).is_image)


def _reading(folder: Path, cell: str) -> Callable[[], Any]:
    """A missing file is its row's error, so it is looked for only when it is read."""

    def read() -> Any:
        if not (path := folder / Path(cell).expanduser()).is_file():
            raise InputError(f"{path} is not a file." if cell else "The row names no file.")
        return single_file(path).picture().read()

    return read


def _thumbnail(image: Image.Image) -> np.ndarray:
    grey = np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX), float)
    return grey - grey.mean()
