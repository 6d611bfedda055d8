"""The progress bar of slow dataset work."""

from collections.abc import Iterable
from typing import Any


def progress(images: Iterable[Any], description: str, *, total: int | None = None) -> Any:
    """Wraps an iterable in a bar that shows on a terminal, once the work has taken a second."""
    from tqdm import tqdm

    return tqdm(images, description, total, leave=False, unit=" images", delay=1, disable=None)
