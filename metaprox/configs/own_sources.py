"""Reads the source of a user's own code, with the neighbours that it imports. It runs none."""

import ast
import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

ENTRY = "__main__.py"
# A run folder keeps the neighbours of `code/learner.py` in `code/learner.imports`.
IMPORTS_SUFFIX = ".imports"
_NEVER_NEIGHBOURS = {"__main__", "metaprox", *sys.stdlib_module_names}

Dotted = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Source:
    """Python files, by their path below `root`. The file of `FILE.py:FUNCTION` is `ENTRY`."""

    root: Path
    files: dict[str, bytes]

    @property
    def fingerprint(self) -> str:
        """A hash of the files, wherever they lie."""
        return hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()[:32]


_held: contextvars.ContextVar[dict[str, Source]] = contextvars.ContextVar("held")


@contextlib.contextmanager
def holding_sources() -> Iterator[None]:
    """Reads each source only once, so that an edit does not reach a run that is under way."""
    token = _held.set(_held.get({}))
    try:
        yield
    finally:
        _held.reset(token)


def source_file(name: str) -> Path | None:
    """The file in `FILE.py:FUNCTION`; `None` for any other name."""
    file = name.rpartition(":")[0]
    return Path(file).expanduser() if file.endswith(".py") else None


def read_source(name: str) -> Source:
    """That of `FILE.py:FUNCTION` or `package.module:FUNCTION`. It has no files if none is found."""
    file, held = source_file(name), _held.get({})
    key = str(file.resolve()) if file else name
    if key not in held:
        held[key] = _of_file(Path(key)) if file else _of_module(name)
    return held[key]


def _of_file(file: Path) -> Source:
    copies = file.with_suffix(IMPORTS_SUFFIX)
    root = copies if copies.is_dir() else file.parent
    if not file.is_file():
        return Source(root, {})
    text = file.read_bytes()
    return Source(root, {ENTRY: text} | _closure(root, list(_imports(text, ()))))


def _of_module(name: str) -> Source:
    module, _, function = name.rpartition(":")
    parts = tuple(module.split("."))
    with contextlib.suppress(AttributeError, ImportError, OSError, TypeError, ValueError):
        if module == "__main__":  # A notebook has no file.
            text = inspect.getsource(getattr(sys.modules[module], function))
            return Source(Path(), {ENTRY: text.encode()})
        # Looking for a submodule would run its package.
        if spec := importlib.util.find_spec(parts[0]):
            root = Path([*(spec.submodule_search_locations or ()), spec.origin or ""][0]).parent
            among_libraries = root.name in ("site-packages", "dist-packages")
            return Source(root, _closure(root, [parts], parts[0] if among_libraries else None))
    return Source(Path(), {})


def _closure(root: Path, wanted: list[Dotted], only: str | None = None) -> dict[str, bytes]:
    """The files below `root` that importing these modules may run, or those of `only` a package."""
    files: dict[str, bytes] = {}
    while wanted:
        parts = wanted.pop()
        if not parts or parts[0] in _NEVER_NEIGHBOURS or only not in (None, parts[0]):
            continue
        wanted.append(parts[:-1])
        stem = "/".join(parts)
        for path, package in ((f"{stem}/__init__.py", parts), (f"{stem}.py", parts[:-1])):
            if path not in files and (root / path).is_file():
                files[path] = (root / path).read_bytes()
                wanted += _imports(files[path], package)
    return dict(sorted(files.items()))


@functools.lru_cache(maxsize=1024)
def _imports(text: bytes, package: Dotted) -> tuple[Dotted, ...]:
    """The modules that a file of this package may import, inside functions too."""
    found: list[Dotted] = []
    with contextlib.suppress(SyntaxError, ValueError):  # Running the file will report it.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                found += [tuple(alias.name.split(".")) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                base += tuple(node.module.split(".")) if node.module else ()
                found += [(*base, alias.name) for alias in node.names]
    return tuple(found)
