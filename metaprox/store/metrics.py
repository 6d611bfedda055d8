"""A run's metrics, as `metrics.jsonl` and as TensorBoard events."""

import json
import struct
import time

from metaprox.errors import InputError
from metaprox.store.folder import Folder, Json

_ROWS = "metrics.jsonl"
_EVENTS = "tensorboard/events.out.tfevents.metaprox"


def read_rows(folder: Folder) -> list[Json]:
    """The rows of metrics. A last line that was cut short is not a row."""
    file = folder.path / _ROWS
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    try:
        return [dict(json.loads(line)) for line in lines]
    except (ValueError, TypeError):
        raise InputError(f"{file} is damaged: a line is not JSON. Remove that line.") from None


def rewind(folder: Folder, step: int) -> None:
    """Drops the rows after `step`, which a resumed run will write again."""
    rows = [row for row in read_rows(folder) if row["step"] <= step]
    folder.replace(_ROWS, b"".join(map(_line, rows)))
    folder.replace(_EVENTS, b"".join(map(_event, rows)))


def append(folder: Folder, row: Json) -> None:
    """Adds a row. It has no time in it, so that a resumed run's file equals an unbroken one's."""
    folder.append(_ROWS, _line(row))
    folder.append(_EVENTS, _event(row))


def _line(row: Json) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _event(row: Json) -> bytes:
    # The library's own writer runs a thread for each run, which hides a full disk.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    values = [{"tag": tag, "simple_value": value} for tag, value in row.items() if tag != "step"]
    event = Event(
        wall_time=time.time(), step=row["step"], summary={"value": values}
    ).SerializeToString()
    parts = (struct.pack("<Q", len(event)), event)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
