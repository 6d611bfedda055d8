"""Where a saved classifier lies, and where one may be written."""

from pathlib import Path

from metaprox.errors import InputError
from metaprox.store.buckets import is_url
from metaprox.store.folder import FilePath
from metaprox.store.outputs import check_outputs

ABOUT, ARRAYS = "classifier.json", "classifier.npz"


def holds_classifier(folder: FilePath) -> bool:
    """Whether a classifier was saved there."""
    return Path(folder, ABOUT).expanduser().is_file()


def check_classifier_folder(folder: FilePath) -> None:
    """Refuses a folder in which a classifier would replace a user's file, or hide a run."""
    check_outputs(*([folder] if is_url(folder) else [Path(folder, x) for x in (ABOUT, ARRAYS)]))
    if Path(folder, "run.json").expanduser().exists():
        raise InputError(f"{folder} holds a run. Save the classifier in a folder of its own.")
