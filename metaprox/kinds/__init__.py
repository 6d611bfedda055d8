"""The kinds of data. Each is a sort of example, dealt into tasks in some way.

Photos and texts are listed by `examples.py`, and become `pixels.py` or an encoder's `vectors.py`. A
table's examples are its rows. Tasks are drawn `by_class.py` or `by_group.py`, or by a user's code.
A kind's file joins the two as its `KIND`, and nothing else tests which kind it has.
"""

from metaprox.kinds.codec import Codec, Queries, Support
from metaprox.kinds.kind import Data, Kind, load_splits
from metaprox.store.card import DataCard

__all__ = ["Codec", "Data", "DataCard", "Kind", "Queries", "Support", "load_splits"]
