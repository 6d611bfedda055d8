"""The kinds of data. Each file describes one as its `KIND`, and nothing else tests which it is."""

from metaprox.kinds.codec import Codec, Queries, Support
from metaprox.kinds.kind import Data, Kind, load_splits
from metaprox.store.card import DataCard

__all__ = ["Codec", "Data", "DataCard", "Kind", "Queries", "Support", "load_splits"]
