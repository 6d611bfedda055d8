"""A user's photos or texts, listed but not yet turned into a network's inputs."""

from __future__ import annotations

import abc
import collections
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.examples import as_labelled, as_pictures
from metaprox.datasets.images.files import (
    IMAGE_SUFFIXES,
    existing,
    is_folder_or_zip,
    list_files,
    single_file,
)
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
        label_sets: In their place, if some have several labels or none.
        label_columns: If each label has a column of the table, their names.
        tasks: The task of each, if a table names them.
        spare_columns: If it should have and does not, the cells of columns that could name tasks.
    """

    frame: pd.DataFrame
    items: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[str] = ()
    label_sets: Sequence[tuple[str, ...]] = ()
    label_columns: Sequence[str] = ()
    tasks: np.ndarray | None = None
    spare_columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def classes(self) -> list[str]:
        """The labels, once each and sorted. There must be two."""
        if len(classes := sorted(set(self.labels).union(*self.label_sets))) < 2:
            has = f"only the class {classes[0]!r}" if classes else "no class"
            raise InputError(
                f"The support set has {has}. Give examples of at least two; a folder has one "
                "subfolder per class."
            )
        return classes


@dataclasses.dataclass(frozen=True)
class Reader(abc.ABC):
    """Lists one sort of example. A table has its classes and any tasks in the named columns."""

    label_column: str = "label"
    task_column: str = ""
    several_labels: bool = False

    @classmethod
    def of(cls, columns: Mapping[str, Any] | ConfigDict) -> Self:
        """With those of the `columns` that it has a field for."""
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: columns[name] for name in names if columns.get(name)})

    @abc.abstractmethod
    def read(self, source: Any, *, labelled: bool) -> Examples:
        """From a file, a folder, a DataFrame, a sequence, or `(items, labels)`."""

    @property
    @abc.abstractmethod
    def column(self) -> str:
        """The one in which a table has these examples."""

    @abc.abstractmethod
    def cell(self, item: Any) -> str | None:
        """What stands for an item in that column, wherever the table is saved, if anything can."""

    def texts(self, items: Sequence[Any]) -> Sequence[str] | None:
        """The wording of `items`, where they have one."""
        return None

    def thumbnails(self, items: Sequence[Any]) -> np.ndarray | None:
        """`[n, side, side]`: how they look, whatever their size and brightness, if they do."""
        return None

    def _from_table(self, source: Any, *, labelled: bool) -> Examples:
        """Its items are the cells of its `column`."""
        from metaprox.datasets.tables.texts import read_texts  # Training may do without pandas.

        label_column = self.label_column if labelled else None
        table = read_texts(
            source,
            self.column,
            label_column,
            task_column=self.task_column,
            several_labels=self.several_labels,
        )
        return Examples(
            frame=table.frame,
            items=table.texts,
            names=[f"row {n}: {x[:80]}" for n, x in zip(table.rows, table.texts, strict=True)],
            labels=table.labels,
            label_sets=table.label_sets,
            label_columns=table.label_columns,
            tasks=table.tasks,
            spare_columns=table.spare_columns,
        )


@dataclasses.dataclass(frozen=True)
class TextReader(Reader):
    """Reads tables and sequences of texts."""

    text_column: str = "text"

    def read(self, source: Any, *, labelled: bool) -> Examples:
        """From a table, a sequence of texts, or `(texts, labels)`."""
        return self._from_table(source, labelled=labelled)

    @property
    def column(self) -> str:
        """`text_column`."""
        return self.text_column

    def cell(self, item: str) -> str:
        """The text itself."""
        return item

    def texts(self, items: Sequence[Any]) -> Sequence[str]:
        """They are their own wording."""
        return items


class PhotoReader(Reader):
    """Reads folders, zips, paths and arrays, and tables whose column `file` has paths."""

    def read(self, source: Any, *, labelled: bool) -> Examples:
        """A table's paths start from its own folder."""
        import pandas as pd

        if isinstance(source, pd.DataFrame) or lists_photos(source):
            listed = self._from_table(source, labelled=labelled)
            folder = Path() if isinstance(source, pd.DataFrame) else existing(source).parent
            zipped = functools.cache(lambda path: {x.location: x for x in list_files(path)})
            pictures = [Picture(str(folder / x), _reading(folder, x, zipped)) for x in listed.items]
            return dataclasses.replace(listed, items=pictures, names=[x.name for x in pictures])
        if labelled and isinstance(source, tuple) and _lists_labels(source[-1]):
            pictures = as_pictures(source[0], "support")
            listed = self._from_table(([x.name for x in pictures], source[1]), labelled=True)
            return dataclasses.replace(listed, items=pictures, names=[x.name for x in pictures])
        known = as_labelled(source) if labelled else None
        pictures = list(known.pictures) if known else as_pictures(source, "query")
        names = [picture.name for picture in pictures]
        # As objects, because a file's name need not be valid text.
        frame = pd.DataFrame({"file": names}, dtype=object)
        return Examples(
            frame=frame, items=pictures, names=names, labels=known.labels if known else ()
        )

    @property
    def column(self) -> str:
        """Paths are always under `file`."""
        return "file"

    def cell(self, item: Picture) -> str | None:
        """The whole path, which may lead into a zip. An array has none."""
        path = Path(item.name).expanduser().absolute()
        return str(path) if any(x.is_file() for x in (path, *path.parents)) else None

    def thumbnails(self, items: Sequence[Any]) -> np.ndarray:
        """Grey, less their mean."""
        return np.stack([checked(x) for x in try_shaping(items, Shaping(_SIDE, _thumbnail))])


def spoken_names(classes: Sequence[str]) -> dict[int, str]:
    """By position. `lost_card` and `LostCard` read as "lost card", and `class_2` as nothing."""
    spaced = [re.sub(r"(?<=[a-z])(?=[A-Z])|[_/]", " ", name).lower() for name in classes]
    words = [tuple(re.findall(r"[^\W\d]{2,}", text)) for text in spaced]
    uses = collections.Counter(words)
    return {place: spaced[place] for place, own in enumerate(words) if own and uses[own] == 1}


def sort_of_examples(support: Any, text_column: str) -> str:
    """`images` or `text`. A table has images if it has the column `file` and none of texts."""
    import pandas as pd

    from metaprox.datasets.tables.reading import read_table, table_from_frame

    if isinstance(support, pd.DataFrame) or lists_photos(support):
        read: Any = functools.partial(read_table, expected=[text_column, "file"])
        table = (table_from_frame if isinstance(support, pd.DataFrame) else read)(support)
        return "images" if table.has("file") and not table.has(text_column) else "text"
    if isinstance(support, str | os.PathLike):
        return "images"
    items = next(iter(support), ()) if isinstance(support, tuple | list) else ()
    first = next(iter(items), "") if isinstance(items, Iterable) else ""
    is_text = isinstance(first, str) and not first.lower().endswith(IMAGE_SUFFIXES)
    return "text" if is_text else "images"


def lists_photos(source: Any) -> bool:
    """Whether it is a table's file, and neither a photo nor a folder or zip of them."""
    if not isinstance(source, str | os.PathLike):
        return False
    return not (is_folder_or_zip(path := existing(source)) or single_file(path).is_image)


def _lists_labels(labels: Any) -> bool:
    is_listed = isinstance(labels, list | tuple) and len(labels) > 0
    return is_listed and all(isinstance(own, list | tuple | set) for own in labels)


def _reading(folder: Path, cell: str, zipped: Callable[[Path], Any]) -> Callable[[], Any]:
    """A missing file is its row's error, so it is looked for only when it is read."""

    def read() -> Any:
        if not (path := folder / Path(cell).expanduser()).is_file():
            archives = (x for x in path.parents if x.is_file() and is_folder_or_zip(x))
            if (archive := next(archives, None)) and str(path) in zipped(archive):
                return zipped(archive)[str(path)].picture().read()
            raise InputError(f"{path} is not a file." if cell else "The row names no file.")
        return single_file(path).picture().read()

    return read


def _thumbnail(image: Image.Image) -> np.ndarray:
    grey = np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX), float)
    return grey - grey.mean()
