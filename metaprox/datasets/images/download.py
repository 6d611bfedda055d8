"""Fetches a benchmark from its publisher."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from metaprox.datasets.images.cache import cache_folder, locked
from metaprox.errors import InputError

_TIMEOUT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Publisher:
    """Where a benchmark's files are served.

    Attributes:
        family: The folder below `downloads` in the cache.
        url: The address that each file name is appended to.
        checksums: The SHA-256 of each file, by name.
    """

    family: str
    url: str
    checksums: Mapping[str, str]

    @property
    def folder(self) -> Path:
        """Where the files are kept."""
        return cache_folder() / "downloads" / self.family

    def download(self) -> Path:
        """The folder of the files. One gets its name only once its checksum is right."""
        import pooch

        folder = self.folder
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
        with locked(folder):
            for name, checksum in self.checksums.items():
                try:
                    pooch.retrieve(self.url + name, checksum, name, folder, downloader=downloader)
                except (OSError, ValueError) as error:
                    raise InputError(self._advice(name, error)) from error
        return folder

    def _advice(self, name: str, error: Exception) -> str:
        response = getattr(error, "response", None)
        if response is not None:
            cause = f"the server answered {response.status_code}"
        elif isinstance(error, OSError):
            cause = error.strerror or f"the connection failed ({type(error).__name__})"
        else:
            cause = "its checksum is wrong"
        addresses = " and ".join(self.url + file for file in self.checksums)
        return (
            f"Could not download {name}: {cause}. Save {addresses} in {self.folder}, "
            "or set data.path to the folder that has your copy."
        )
