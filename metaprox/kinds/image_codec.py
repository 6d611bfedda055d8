"""Support and query images, from files or arrays, through the preprocessing of training."""

from typing import Any

import numpy as np

from metaprox.datasets import Preprocessing
from metaprox.datasets.images.decoding import decode_all, try_decoding
from metaprox.kinds import DataCard, Queries, Support
from metaprox.kinds.classes import class_support
from metaprox.kinds.codec import Answers, Columns, class_columns
from metaprox.kinds.examples import PhotoReader


class ImageCodec:
    """The `Codec` of images."""

    def __init__(self, card: DataCard) -> None:
        self._preprocessing = Preprocessing(**(card.encoding or {}))

    def support(self, source: Any, **_: Any) -> Support:
        """From a folder of classes, or `(images, labels)`."""
        known = PhotoReader().labelled(source)
        return class_support(known, lambda items: decode_all(items, self._preprocessing))

    def queries(self, source: Any, **_: Any) -> Queries:
        """From a file, a folder or a sequence. They are decoded only as they are needed."""
        asked = PhotoReader().unlabelled(source)
        inputs = try_decoding(asked.items, self._preprocessing)
        return Queries(frame=asked.frame, tasks={None: (np.arange(len(asked.frame)), inputs)})

    def columns(self, answers: Answers, support: Support, calibration: Any, **_: Any) -> Columns:
        """The class, and the probability of each."""
        return class_columns(answers, support.classes, calibration)
