"""A function as an ONNX or a `jax.export` file, and the JSON file that describes it."""

import json
import logging
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metaprox.errors import InputError, require_extra
from metaprox.prediction.export.inputs import Front, Input
from metaprox.store.folder import FilePath, Json
from metaprox.store.outputs import check_outputs, write_outputs

# In version 1 of a .jax file, a table's inputs were standardised and one-hot coded by the caller.
_JAX_VERSION, _ONNX_VERSION = 2, 1
_OPSET = 21
Function = Callable[..., dict[str, jax.Array]]


def checked_path(path: FilePath, suffixes: Collection[str]) -> Path:
    """Refuses a file that could not be written, before the slow work."""
    if (path := Path(path).expanduser()).suffix not in suffixes:
        endings = " or ".join(suffixes)
        raise InputError(f"This export's name must end in {endings}, which {path.name} does not.")
    if path.suffix == ".onnx":
        require_extra("onnx", "jax2onnx")
    check_outputs(path, f"{path}.json")
    return path


def write_jax(path: Path, function: Function, given: Input, about: Json) -> None:
    """The function has one input, and only its number of rows varies."""
    exported = jax.export.export(jax.jit(function))(*_shapes([given]))
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    signature = {
        "format_version": _JAX_VERSION,
        "jax": jax.__version__,
        "platforms": exported.platforms,
        "input": _described(exported.in_avals[0]),
        "outputs": {name: _described(array) for name, array in outputs.items()},
    }
    write_outputs({Path(f"{path}.json"): _json(signature | about), path: bytes(exported.serialize())})


def write_onnx(
    path: Path, function: Function, front: Front, outputs: Sequence[str], about: Json
) -> None:
    """The function takes the `front`'s inputs. The file has the JSON too, in its metadata."""
    import jax2onnx
    import onnx

    def in_order(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        found = function(*arrays)
        return tuple(found[name] for name in outputs)

    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    names: Any = {"input_names": [f"{x.name}_" for x in front.inputs], "output_names": outputs}
    try:
        model = jax2onnx.to_onnx(in_order, _shapes(front.inputs), opset=_OPSET, **names)
    except NotImplementedError as error:
        raise InputError(f"This network has an operation that ONNX lacks: {error}") from None
    for given, wanted in zip(model.graph.input, front.inputs, strict=True):
        # Whole numbers arrive in 64 bits, as NumPy makes them, and JAX has 32.
        kind = given.type.tensor_type
        cast = onnx.helper.make_node("Cast", [wanted.name], [given.name], to=kind.elem_type)
        model.graph.node.insert(0, cast)
        given.name = wanted.name
        kind.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(wanted.dtype))
    signature = {
        "format_version": _ONNX_VERSION,
        "takes": [given._asdict() for given in front.inputs],
        "outputs": outputs,
    }
    text = _json(signature | about)
    onnx.helper.set_model_props(model, {"metaprox": text.decode()})
    files = {f"{path}.{name}": x for name, x in (front.files | {"json": text}).items()}
    write_outputs({**{Path(name): x for name, x in files.items()}, path: model.SerializeToString()})


def _shapes(inputs: Sequence[Input]) -> list[jax.ShapeDtypeStruct]:
    scope = jax.export.SymbolicScope()
    return [
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(",".join(map(str, given.shape)), scope=scope),
            jax.dtypes.canonicalize_dtype(np.dtype(given.dtype)),
        )
        for given in inputs
    ]


def _described(array: Any) -> Json:
    return {"shape": ["rows", *array.shape[1:]], "dtype": str(array.dtype)}


def _json(about: Json) -> bytes:
    # Escaped, because the name of a class's folder need not be valid text.
    return json.dumps(about, indent=2).encode()
