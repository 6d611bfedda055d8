"""A pretrained model's files, from Hugging Face or from a folder."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from metaprox.errors import InputError

# With its weights, these make a folder's revision, which runs store.
_SETTINGS = [
    *("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
]
_WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors"]


class Fields(dict[str, Any]):
    """What a model's file holds, by name. A missing name is a fault of that file."""

    def __init__(self, source: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.source = source

    def __missing__(self, name: str) -> Any:
        raise InputError(f"{self.source} lacks {name!r}, so metaprox cannot run this model.")

    def require(self, **supported: Any) -> None:
        """Refuses a variant of the architecture: a field that is there with another value."""
        for name, value in supported.items():
            if self.get(name) not in (None, value):
                raise InputError(
                    f"{self.source} has {name} = {self[name]!r}, and metaprox runs only {value!r}."
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFiles:
    """One revision of a model.

    Attributes:
        name: Its name on Hugging Face, or its folder's absolute path.
        revision: Its commit, or a hash of the folder's files.
        folder: Where the files are.
        is_remote: Whether it is on Hugging Face. A file is then downloaded when it is first asked
            for, so the weights wait until they are known to be of use.
    """

    name: str
    revision: str
    folder: Path
    is_remote: bool = False

    def find(self, file: str) -> Path | None:
        """Where a file is, or `None` if the model has no such file."""
        if self.is_remote:
            _fetch_file(self.name, self.revision, file)
        return path if (path := self.folder / file).is_file() else None

    def read(self, file: str, *, default: Any = None) -> Any:
        """A JSON file's content. Without a `default`, the file must be there."""
        if not (path := self.find(file)):
            if default is None:
                raise InputError(f"{self.name} has no {file}, so it cannot be used as an encoder.")
            return default
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}.") from None
        return Fields(f"{self.name}'s {file}", content) if isinstance(content, dict) else content

    @functools.cached_property
    def config(self) -> Fields:
        """The architecture and its sizes."""
        return self.read("config.json")

    @property
    def architecture(self) -> str | None:
        """transformers' name for it, or `timm` for any model in that library's format."""
        return "timm" if "pretrained_cfg" in self.config else self.config.get("model_type")

    def tokenizer(self, *, limit: int | None = None) -> Any:
        """A `tokenizers.Tokenizer` that never pads, and cuts a text only at a given `limit`."""
        import tokenizers

        cut = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
        settings = self.read("tokenizer.json") | {"truncation": limit and cut, "padding": None}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        # Version 1 added this step, and transformers keeps its users on the one before.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def tensors(self) -> Fields:
        """The weights as float32, named as in a model without a task's head."""
        import safetensors.numpy

        if self.is_remote:
            _fetch_matching(self.name, self.revision, _WEIGHTS)
        if not (paths := _matching(self.folder, _WEIGHTS)):
            raise InputError(
                f"{self.name} has no model.safetensors. Other formats are not read: save the model "
                "to a folder with `save_pretrained`, and name that."
            )
        tensors: dict[str, np.ndarray] = {}
        for path in paths:
            try:
                tensors |= safetensors.numpy.load_file(path)
            except safetensors.SafetensorError as error:
                raise InputError(f"{path} is damaged: {error}.") from None
        named = {_plain(name): np.asarray(x, np.float32) for name, x in tensors.items()}
        return Fields(f"{self.name}'s model.safetensors", named)


def find_model(name: str, revision: str | None) -> ModelFiles:
    """The folder `name` if there is one, and otherwise that model on Hugging Face."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        import huggingface_hub

        with _explained(name, revision) as options:
            # A mirror may list a commit whose files it lacks, so take the one that a file is from.
            folder = Path(huggingface_hub.hf_hub_download(name, "config.json", **options)).parent
        _fetch_matching(name, folder.name, ["config.json"])  # Which also lists the model's files.
        return ModelFiles(name=name, revision=folder.name, folder=folder, is_remote=True)
    digest = hashlib.sha256()
    for path in _matching(folder, _SETTINGS + _WEIGHTS):
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    found = digest.hexdigest()[:40]
    if revision not in (None, found):
        raise InputError(
            f"The encoder in {folder} has changed: its revision is {found}, not {revision}. "
            "Put the earlier files back, or train again."
        )
    return ModelFiles(name=str(folder.absolute()), revision=found, folder=folder)


def _fetch_matching(name: str, commit: str, patterns: list[str]) -> None:
    import huggingface_hub

    with _explained(name, commit) as options:
        huggingface_hub.snapshot_download(name, allow_patterns=patterns, **options)


def _fetch_file(name: str, commit: str, file: str) -> None:
    """Another library may have fetched only part of a model, so absence from disk says nothing."""
    import huggingface_hub
    from huggingface_hub import errors

    if huggingface_hub.try_to_load_from_cache(name, file, revision=commit):
        return  # It is here, or is known not to exist.
    with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
        if file not in [
            x.path for x in huggingface_hub.get_cached_repo_tree(name, revision=commit)
        ]:
            return
    with (
        _explained(name, commit, f"The {file} of the encoder") as options,
        contextlib.suppress(errors.RemoteEntryNotFoundError),
    ):
        huggingface_hub.hf_hub_download(name, file, **options)


@contextlib.contextmanager
def _explained(
    name: str, revision: str | None, wanted: str = "The encoder"
) -> Iterator[dict[str, Any]]:
    """Gives the options of a download, and turns its failure into a message."""
    from huggingface_hub import errors
    from tqdm import tqdm

    class Bar(tqdm):
        """Shows only on a terminal, and only for a download that takes a while."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 1, "leave": False, "disable": None})

    try:
        yield {"revision": revision, "tqdm_class": Bar}
    except errors.HFValidationError:
        raise InputError(
            f"The encoder {name!r} is neither a folder nor a name on Hugging Face, such as "
            "facebook/dinov2-small or sentence-transformers/all-MiniLM-L6-v2."
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{name} has no config.json, so it cannot be an encoder.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name} has no revision {revision} on Hugging Face.") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"The encoder {name!r} is not a folder, and Hugging Face has no such model that you "
            "may read. Check the name; a private or gated model needs `hf auth login`."
        ) from None
    except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:
        raise InputError(
            f"{wanted} {name!r} is not on this machine, and cannot be downloaded from Hugging "
            f"Face ({str(error.__cause__ or error).strip().splitlines()[0]}). Check the name and "
            "the network, or copy the model's folder here and give its path."
        ) from None


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _plain(name: str) -> str:
    name = re.sub(r"^(bert|roberta|distilbert|mpnet|vit|dinov2|resnet|timm_model)\.", "", name)
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
