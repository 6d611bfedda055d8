"""Runs a user's file, with its neighbours, as a package of its own.

Two runs in one process may each have a `helpers.py`, so neighbours cannot go by their plain names.
And only the text that was fingerprinted runs: never compiled files that lie beside it.
"""

import builtins
import dataclasses
import importlib.abc
import importlib.machinery
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from metaprox.configs.own_sources import ENTRY, Source, read_source


def load_module(file: Path) -> ModuleType:
    """The module in `file`. It is run again only after an edit to it or to a neighbour."""
    file = file.resolve()
    source = read_source(f"{file}:")
    if not source.files:
        raise FileNotFoundError(f"there is no file {file}")
    package = f"metaprox_user_{abs(hash((file, source.fingerprint)))}"
    if package not in sys.modules:
        sys.meta_path.insert(0, _Importer(package, file, source))
    return importlib.import_module(f"{package}.{ENTRY.removesuffix('.py')}")


@dataclasses.dataclass
class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    package: str
    entry: Path
    source: Source

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> Any:
        package, *parts = fullname.split(".")
        if package != self.package:
            return None
        stem = "/".join(parts)
        file = next(
            (f for f in (f"{stem}/__init__.py", f"{stem}.py") if f in self.source.files), ""
        )
        if parts and not file and not self._has_folder(stem):
            return None
        is_package = file != f"{stem}.py"
        return importlib.machinery.ModuleSpec(
            fullname, self, loader_state=file, is_package=is_package
        )

    def exec_module(self, module: ModuleType) -> None:
        if file := module.__spec__ and module.__spec__.loader_state:
            module.__file__ = str(self.entry if file == ENTRY else self.source.root / file)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(self.source.files[file], module.__file__, "exec"), vars(module))

    def _has_folder(self, stem: str) -> bool:
        return any(file.startswith(f"{stem}/") for file in self.source.files)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not (f"{top}.py" in self.source.files or self._has_folder(top)):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]
