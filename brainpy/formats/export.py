"""Writing a network for other programs, in the format that the file's extension names."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from brainpy import extras
from brainpy.errors import BrainpyError, Span
from brainpy.files import replacing
from brainpy.graph.node import Network, Node, reachable

EXTENSIONS = (".onnx", ".npz", ".cmf", ".dnn")


def check_export_path(path: Path, span: Span | None = None) -> None:
    """Refuse a path whose format is unknown, or needs an extra that is not installed."""
    if path.suffix.lower() not in EXTENSIONS:
        raise BrainpyError(
            f"cannot tell which format to write '{path}' in",
            span,
            "end the name in .onnx, .npz (the parameters), or .cmf or .dnn (CNTK's v1 format)",
        )
    if path.suffix.lower() == ".onnx":
        extras.require("onnx", extra="onnx", span=span)


def export_model(network: Network, path: Path, outputs: Sequence[Node] | None = None, span: Span | None = None) -> None:
    """Write what `outputs` need. Without them ONNX gets the network's output nodes, other formats all of it."""
    check_export_path(path, span)
    extension = path.suffix.lower()
    if extension == ".npz":
        with replacing(path, span) as temporary:
            _write_npz(reachable(outputs) if outputs else network.nodes, temporary)
        return
    if extension == ".onnx":
        from brainpy.formats.onnx.model import encode
    else:
        from brainpy.formats.cntk_v1.writer import encode
    try:
        content = encode(network, outputs)
    except BrainpyError as error:
        raise BrainpyError(f"cannot export '{path}': {error.message}", error.span or span, error.hint) from None
    with replacing(path, span) as temporary:
        temporary.write_bytes(content)


def _write_npz(nodes: Sequence[Node], path: Path) -> None:
    # numpy.savez takes the names as keywords, so it cannot store a parameter named 'file'.
    with zipfile.ZipFile(path, "w") as archive:
        for node in nodes:
            if node.value is not None:
                with archive.open(f"{node.name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(node.value), allow_pickle=False)
