"""Photos as their pixels, for a network that is trained from nothing."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from metaprox.datasets import Preprocessing
from metaprox.datasets.images.decoding import decode_all, try_decoding
from metaprox.errors import InputError
from metaprox.kinds.copies import on_disk
from metaprox.kinds.examples import PhotoReader, Reader
from metaprox.kinds.items import Encoded


class Pixels:
    """The `Encoding` that resizes and converts."""

    kind, dtype = "images", np.dtype(np.uint8)
    reader: type[Reader] = PhotoReader

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing, self.about = preprocessing, dataclasses.asdict(preprocessing)

    def stream(self, items: Sequence[Any]) -> Iterator[np.ndarray | InputError]:
        """They are decoded only as they are needed."""
        return try_decoding(items, self._preprocessing)

    def encode(self, items: Sequence[Any]) -> Encoded:
        """The fingerprint is that of the pixels."""
        shape = self._preprocessing.shape
        pixels = on_disk(decode_all(items, self._preprocessing), self.dtype, shape)
        return Encoded(pixels, hashlib.sha256(pixels.data).hexdigest())
