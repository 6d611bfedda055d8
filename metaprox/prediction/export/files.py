"""A function as an ONNX or a `jax.export` file, and the JSON file that describes it."""

import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.errors import InputError, RunError, require_extra
from metaprox.prediction.export.inputs import Front, Input
from metaprox.store.folder import FilePath, Json
from metaprox.store.outputs import check_outputs, write_outputs

# In version 1 of a .jax file, a table's inputs were standardised and one-hot coded by the caller.
_JAX_VERSION, _ONNX_VERSION = 2, 1
_OPSET, _CHUNK_ROWS = 21, 32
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
    """The function has one input. It gets chunks of one shape, and only their number varies."""

    def in_chunks(inputs: jax.Array) -> dict[str, jax.Array]:
        rows = inputs.shape[0]
        places = jnp.arange((rows + _CHUNK_ROWS - 1) // _CHUNK_ROWS * _CHUNK_ROWS)
        chunks = jnp.take(inputs, places.reshape(-1, _CHUNK_ROWS), axis=0, mode="clip")
        chunk, place = jnp.divmod(jnp.arange(rows), _CHUNK_ROWS)
        return {name: x[chunk, place] for name, x in jax.lax.map(function, chunks).items()}

    exported = jax.export.export(jax.jit(in_chunks))(*_shapes([given]))
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    signature = {
        "format_version": _JAX_VERSION,
        "jax": jax.__version__,
        "platforms": exported.platforms,
        "input": _described(exported.in_avals[0]),
        "outputs": {name: _described(array) for name, array in outputs.items()},
    }
    write_outputs(
        {Path(f"{path}.json"): _json(signature | about), path: bytes(exported.serialize())}
    )


def write_onnx(
    path: Path,
    function: Function,
    front: Front,
    outputs: Sequence[str],
    about: Json,
    *,
    row_by_row: bool = True,
    original: Function | None = None,
) -> None:
    """The function takes the `front`'s inputs. The file has the JSON too, in its metadata.

    Most networks are written for static shapes, so they are run `row_by_row`, in ONNX's `Scan`.
    The file must answer as the function does, or as the `original` that it was made from.
    """
    import jax2onnx
    from onnx import helper

    def in_order(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        found = function(*(x[None] if row_by_row else x for x in arrays))
        return tuple(found[name][0] if row_by_row else found[name] for name in outputs)

    shapes = _shapes([x._replace(shape=x.shape[row_by_row:]) for x in front.inputs])
    try:
        model: Any = jax2onnx.to_onnx(in_order, shapes, opset=_OPSET)
    except NotImplementedError as error:
        raise InputError(f"This network has an operation that ONNX lacks: {error}") from None
    graph, names = model.graph, [given.name for given in front.inputs]
    # Whole numbers arrive in 64 bits, as NumPy makes them, and JAX has 32.
    casts = [
        helper.make_node("Cast", [name], [f"{name}_cast"], to=own.type.tensor_type.elem_type)
        for name, own in zip(names, graph.input, strict=True)
    ]
    cast, made = [node.output[0] for node in casts], [own.name for own in graph.output]
    if row_by_row:
        nodes = [helper.make_node("Scan", cast, outputs, body=graph, num_scan_inputs=len(cast))]
    else:
        links = zip([*cast, *made], [*(own.name for own in graph.input), *outputs], strict=True)
        nodes = [helper.make_node("Identity", [old], [new]) for old, new in links]
        nodes[len(cast) : len(cast)] = graph.node

    def declared(name: str, dtype: Any, shape: Sequence[Any]) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    results = zip(outputs, jax.eval_shape(in_order, *shapes), strict=True)
    whole = helper.make_graph(
        casts + nodes,
        "metaprox",
        [declared(given.name, given.dtype, given.shape) for given in front.inputs],
        [declared(name, x.dtype, ["rows", *x.shape[not row_by_row :]]) for name, x in results],
        [] if row_by_row else graph.initializer,
    )
    model.graph.CopyFrom(whole)
    takes = [given._asdict() for given in front.inputs]
    text = _json({"format_version": _ONNX_VERSION, "takes": takes, "outputs": outputs} | about)
    helper.set_model_props(model, {"metaprox": text.decode()})
    _check(packed := model.SerializeToString(), original or function, front.inputs, outputs[0])
    files = {Path(f"{path}.{name}"): x for name, x in (front.files | {"json": text}).items()}
    write_outputs(files | {path: packed})


def _check(model: bytes, function: Function, inputs: Sequence[Input], output: str) -> None:
    """A user's own network may have an operation that the converter gets wrong."""
    import onnxruntime

    random, probe = np.random.default_rng(0), {}
    for name, shape, dtype, _ in inputs:
        sizes = [1, *(24 if isinstance(size, str) else size for size in shape[1:])]
        probe[name] = random.uniform(1, 256 if dtype == "uint8" else 2, sizes).astype(dtype)
    with jax.default_matmul_precision("highest"):
        expected = function(*map(jnp.asarray, probe.values()))[output]
    try:
        found = onnxruntime.InferenceSession(model).run(None, probe)[0]
        np.testing.assert_allclose(found, expected, rtol=0.01, atol=0.02)
    except Exception as error:  # ONNX Runtime's errors share no other base.
        cause = " ".join(str(error).split())[:300]
        raise RunError(f"ONNX Runtime does not answer as this network does: {cause}") from None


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
