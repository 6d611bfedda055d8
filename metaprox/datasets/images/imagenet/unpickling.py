"""Reads pickles of arrays and plain containers. Any other object could run code, and is refused."""

import pickle
from typing import Any

from metaprox.datasets.images.files import File
from metaprox.errors import InputError

_CONTAINERS = {"set", "frozenset", "list", "dict", "tuple", "bytes", "bytearray"}
_ALLOWED = {
    "builtins": _CONTAINERS,
    "__builtin__": _CONTAINERS,
    "collections": {"OrderedDict", "defaultdict"},
    "_codecs": {"encode"},  # How protocol 2 spells bytes.
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # Its name before NumPy 2.
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(
                f"it holds {module}.{name}, and only arrays and plain containers are loaded"
            )
        return super().find_class(module, name)


def load_pickle(file: File) -> Any:
    """The pickle's content, from Python 2 or 3. A dictionary's keys come back as text."""
    with file.open() as stream:
        try:
            content = _ArrayUnpickler(stream, encoding="latin1").load()
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"{file.location} cannot be read as a pickle: {error}") from error
    if isinstance(content, dict):
        return {as_text(key): value for key, value in content.items()}
    return content


def as_text(name: object) -> str:
    """A name that Python 2 may have left as bytes."""
    return name.decode("latin1") if isinstance(name, bytes) else str(name)
