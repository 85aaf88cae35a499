"""The `SVD` action: replace a model's matrices by products of two thin ones."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from brainpy import log
from brainpy.actions.base import Action, CommandResult, Networks
from brainpy.config import Block, Options, Value, option, options
from brainpy.errors import BrainpyError, Span, suggest
from brainpy.files import read_text
from brainpy.formats.edited import save_edited
from brainpy.graph.edit import copy_network, relink, unique_name
from brainpy.graph.infer import infer
from brainpy.graph.node import Network, Node
from brainpy.ops.leaves import LearnableParameter
from brainpy.ops.products import Times
from brainpy.runtime.settings import RunSettings

MAX_NAMES_LISTED = 10


@options("SVD")
class SvdOptions(Options):
    model_path: Path = option(help="the model to read")
    output_model_path: Path = option(
        output=True, help="the model to write; `train` with `modelPath = P` starts from `P.0`"
    )
    node_name_regex: Value | None = option(None, help="matrices whose whole name matches are factorised")
    keep_ratio: float = option(0.4, minimum=0, maximum=1, help="the share of the singular values' sum to exceed")
    svd_config: Path | None = option(None, key="SVDConfig", help="instead, a file with a pattern and a ratio a line")
    aligned_size: int = option(8, minimum=1, help="ranks are rounded up to a multiple of this")


class Svd(Action):
    edits_models = estimates_sizes = True

    def __init__(self, block: Block, run: RunSettings) -> None:
        super().__init__(block, run)
        self.options = given = block.read(SvdOptions)
        self._regex = given.node_name_regex if given.node_name_regex and given.node_name_regex.text else None
        if not (self._regex or given.svd_config):
            raise block.missing("nodeNameRegex", "a pattern for the names of the matrices; or give SVDConfig")
        if self._regex and given.svd_config:
            log.warn("SVDConfig has no effect, since there is a nodeNameRegex", given.span("svd_config"))
        self.outputs = {given.output_model_path: given.span("output_model_path")}
        self._stand_in: Network | None = None

    def check(self, networks: Networks) -> None:
        """Check the patterns. The ranks depend on trained values, so the stand-in has the lowest that are possible."""
        self._stand_in, given = None, self.options
        network = copy_network(networks.load(given.model_path, given.span("model_path")))
        for matrix in self._ratios(network):
            rows, columns = matrix.dims[:2]
            rank = min(rows, columns, given.aligned_size)
            _substitute(network, matrix, np.zeros((rows, rank)), np.zeros((rank, columns)))
        infer(network.nodes)
        self._stand_in = network

    def stand_in(self, path: Path, checked: Network | None) -> Network | None:
        return self._stand_in

    def execute(self, networks: Networks) -> CommandResult:
        self._stand_in, given = None, self.options
        network = copy_network(networks.load(given.model_path, given.span("model_path")))
        for matrix, ratio in self._ratios(network).items():
            left, right = _factors(matrix, ratio, given.aligned_size)
            (rows, rank), columns = left.shape, right.shape[1]
            log.info(
                f"SVD of the {rows}-by-{columns} matrix '{matrix.name}': keeping {rank} singular values, "
                f"and {(left.size + right.size) / (rows * columns):.1%} of the parameters."
            )
            _substitute(network, matrix, left, right)
        infer(network.nodes)
        save_edited(network, given.output_model_path)
        log.info(f"Written to {given.output_model_path}")
        return CommandResult(files=[given.output_model_path])

    def _ratios(self, network: Network) -> dict[Node, float]:
        """Choose the matrices. As in CNTK, of several patterns that match, the first in alphabetical order counts."""
        parameters = [node for node in network.nodes if isinstance(node.op, LearnableParameter)]
        matrices = [node for node in parameters if min(node.dims[:2], default=1) > 1 and _is_flat(node)]
        chosen: dict[Node, float] = {}
        for pattern, (ratio, span) in sorted(self._patterns().items()):
            try:
                matches = [node for node in matrices if re.fullmatch(pattern, node.name)]
            except (re.error, OverflowError) as error:
                hint: str | None = "it is a regular expression, in which .* stands for any text"
                raise BrainpyError(f"'{pattern}' is no valid pattern: {error}", span, hint) from None
            names = [node.name for node in matrices]
            if not matches:
                hint = suggest(pattern, names[:MAX_NAMES_LISTED]) if names else "it has only vectors and tensors"
                log.warn(f"no matrix of the model has a name that matches '{pattern}'", span, hint)
            chosen |= {node: ratio for node in matches if node not in chosen}
        if not chosen:
            span = self.options.span("node_name_regex" if self._regex else "svd_config")
            hint = "a pattern must match the whole name, in its letter case; brainpy inspect lists the names"
            raise BrainpyError("there is no matrix to factorise", span, hint)
        return chosen

    def _patterns(self) -> dict[str, tuple[float, Span | None]]:
        if self._regex:
            return {self._regex.text: (self.options.keep_ratio, self._regex.span)}
        path, patterns = self.options.svd_config, {}
        assert path
        for number, line in enumerate(read_text(path, self.options.span("svd_config")).split("\n"), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            span = Span(str(path), number, 1, line, len(line))
            try:
                pattern, ratio = line.split()
                if not 0 <= float(ratio) <= 1:
                    raise ValueError
            except ValueError:
                message = "a line must hold a pattern and a ratio from 0 to 1"
                raise BrainpyError(message, span, "separate them by blanks, as in: W.* 0.4") from None
            patterns[pattern] = float(ratio), span
        return dict(patterns)


def _is_flat(node: Node) -> bool:
    return len(node.dims) >= 2 and math.prod(node.dims[2:]) == 1


def _factors(matrix: Node, ratio: float, alignment: int) -> tuple[np.ndarray, np.ndarray]:
    """Return U sqrt(S), `[rows, rank]`, and sqrt(S) V', `[rank, columns]`."""
    assert matrix.value is not None
    if not np.isfinite(matrix.value).all():
        raise BrainpyError(f"'{matrix.name}' has values that are not finite, so it cannot be factorised")
    left, values, right = np.linalg.svd(matrix.value.reshape(matrix.dims[1::-1]).T.astype(float), full_matrices=False)
    needed = int(np.searchsorted(values.cumsum(), ratio * values.sum(), side="right")) + 1
    roots = np.sqrt(values[: math.ceil(needed / alignment) * alignment])
    return left[:, : len(roots)] * roots, roots[:, None] * right[: len(roots)]


def _substitute(network: Network, matrix: Node, left: np.ndarray, right: np.ndarray) -> None:
    """Turn each `W * x` into `W_U * (W_V * x)`, and give other readers of `W` the product `W_U * W_V`."""
    names = {node.name.lower() for node in network.nodes}

    def added(node: Node, suffix: str) -> Node:
        node.name = unique_name(matrix.name + suffix, names)
        network.nodes.append(node)
        return node

    def factor(array: np.ndarray, shape: tuple[int, ...], suffix: str) -> Node:
        assert isinstance(matrix.op, LearnableParameter)
        value = np.ascontiguousarray(array.T, network.dtype).reshape(shape[::-1])
        return added(Node(replace(matrix.op, shape=shape), shape=shape, value=value), suffix)

    def take_place(old: Node, new: Node) -> None:
        relink((node for node in network.nodes if node is not new), {old: new})
        network.groups = {
            key: [new if node is old else node for node in group] for key, group in network.groups.items()
        }
        new.tags, old.tags = old.tags, ()

    u, v = factor(left, left.shape, "_U"), factor(right, (len(right), *matrix.dims[1:]), "_V")
    for reader in [node for node in network.nodes if node.inputs[:1] == [matrix]]:
        if type(reader.op) is Times and reader.op.output_rank == 1:
            is_result = reader.tags or not any(reader in node.inputs for node in network.nodes)
            reader.inputs[0] = v
            take_place(reader, whole := added(Node(Times(), [u, reader]), "_SVD"))
            if is_result:  # Users ask for these by name, which must not come to mean half of the product.
                reader.name, whole.name = whole.name, reader.name
    is_read = any(matrix in node.inputs for node in network.nodes)
    if matrix.tags or is_read or not any(v in node.inputs for node in network.nodes):
        take_place(matrix, added(Node(Times(), [u, v]), "_SVD"))
    network.nodes.remove(matrix)
