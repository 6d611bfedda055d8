"""From a name to an encoder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaprox.encoders import bert, images
from metaprox.encoders.encoder import Encoder
from metaprox.encoders.files import find_model
from metaprox.encoders.text import TextEncoder
from metaprox.errors import InputError

# By architecture: its encoder, and the one variant of it that runs.
_ENCODERS: dict[str, tuple[type[Encoder], Mapping[str, Any]]] = {
    **{name: (images.ImageEncoder, own.SUPPORTED) for name, own in images.ARCHITECTURES.items()},
    **dict.fromkeys(bert.ARCHITECTURES, (TextEncoder, bert.SUPPORTED)),
}


def load_encoder(name: str | os.PathLike[str], *, revision: str | None = None) -> Encoder:
    """Opens a pretrained model. Its weights are downloaded and read when they are first needed.

    Args:
        name: A model on Hugging Face, or a folder of the same files. `NAME@REVISION` pins it.
        revision: A branch, tag or commit; for a folder, the `Encoder.revision` that it must have.

    Raises:
        InputError: The model cannot be found or downloaded, or its architecture is unknown.

    Example:
        >>> encoder = load_encoder("sentence-transformers/all-MiniLM-L6-v2")
        >>> encoder.embed(["Where is my card?", "I forgot my PIN."]).shape
        (2, 384)
    """
    name = os.fspath(name)
    if "@" in name and not Path(name).expanduser().is_dir():
        name, _, pinned = name.rpartition("@")
        revision = revision or pinned
    return open_with_recipe(name, revision, None)


def open_with_recipe(name: str, revision: str | None, recipe: Mapping[str, Any] | None) -> Encoder:
    """Opens a model with the recipe that a run stored, or, given `None`, with its own."""
    files = find_model(name, revision)
    if (architecture := files.architecture) not in _ENCODERS:
        raise InputError(
            f"{name} has the architecture {architecture!r}, which metaprox does not run. It runs "
            f"{', '.join(_ENCODERS)}. Try facebook/dinov2-small for photos, or "
            "sentence-transformers/all-MiniLM-L6-v2 for text."
        )
    encoder, supported = _ENCODERS[architecture]
    files.config.require(**supported)
    return encoder(files, recipe)
