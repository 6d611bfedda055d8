"""Replaces files so that nobody ever finds half of one."""

import contextlib
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path


def replace_files(files: Mapping[Path, bytes]) -> None:
    """Gives each file its contents and keeps its mode. On an error, none of them changes."""
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in files}
    # Nothing can fail after the last rename, so that file needs no way back.
    before = {path: path.read_bytes() for path in list(files)[:-1] if path.is_file()}
    replaced = []
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as stream:
                if path.is_file():
                    shutil.copymode(path, draft)
                stream.write(files[path])
        for path, draft in drafts.items():
            draft.replace(path)
            replaced.append(path)
    except BaseException:
        for path in replaced:
            if path in before:
                replace_files({path: before[path]})
            else:
                path.unlink()
        raise
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
