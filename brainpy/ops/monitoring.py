"""Printing a node's values and gradients while a network runs."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from brainpy import log
from brainpy.data.vocabulary import read_labels
from brainpy.errors import BrainpyError
from brainpy.files import user_path
from brainpy.graph.node import Dependence, Node, Op, Shape, show_shape
from brainpy.graph.values import Layout, LoweringContext, NodeValue
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import require_at_least, require_choice

_RUNS: WeakKeyDictionary[Node, dict[str, Iterator[int]]] = WeakKeyDictionary()
"""How often each `Trace` has seen a value and a gradient, whichever compiled program it ran in."""
_FORMAT_DEFAULTS = {
    "type": "real", "labelMappingFile": "", "transpose": "True", "precisionFormat": "", "prologue": "", "epilogue": "",
    "sequenceSeparator": "", "sequencePrologue": "", "sequenceEpilogue": "\n", "sampleSeparator": "\n",
    "elementSeparator": " ",
}  # fmt: skip


@op("Trace")
class Trace(Op):
    """The input itself. It is printed for the first `logFirst` minibatches, and then every `logFrequency`.

    `formatting` holds the members of the library function's `format`, each as `key=value`.
    """

    say: str = ""
    log_first: int = 10
    log_frequency: int = 100
    log_gradient_too: bool = False
    only_up_to_row: int = 100_000_000
    only_up_to_t: int = 100_000_000
    formatting: tuple[str, ...] = ()

    reads = Dependence.SAMPLE
    prints = True

    def output_shape(self, x: Shape) -> Shape:
        require_at_least(
            0, logFrequency=self.log_frequency, onlyUpToRow=self.only_up_to_row, onlyUpToT=self.only_up_to_t
        )
        self._format()
        return x

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        x, layout = inputs[0].array, inputs[0].layout
        jax.debug.callback(partial(self._print, node, ""), x, layout)
        if not self.log_gradient_too:
            return x

        def backward(layout: Layout | None, gradient: jax.Array) -> tuple[jax.Array, None]:
            jax.debug.callback(partial(self._print, node, "(gradient) "), gradient, layout)
            return gradient, None

        watched = jax.custom_vjp(lambda x, layout: x)
        watched.defvjp(lambda x, layout: (x, layout), backward)
        return watched(x, layout)

    def _print(self, node: Node, what: str, array: jax.Array, layout: Layout | None) -> None:
        run = next(_RUNS.setdefault(node, {}).setdefault(what, itertools.count()))
        if run >= self.log_first and (not self.log_frequency or run % self.log_frequency):
            return
        rows = np.asarray(array).reshape(-1, node.size)[:, : self.only_up_to_row]
        sequences = [rows]
        if layout is not None and np.ndim(layout.lengths):
            ends = np.cumsum(np.asarray(layout.lengths))
            sequences = np.split(rows[np.asarray(layout.rows)[: ends[-1]]], ends)
        format = self._format()
        labels = read_labels(user_path(format["labelMappingFile"])) if format["labelMappingFile"] else []
        header = f"------- Trace[] {self.say} {what}--> {node.inputs[0].name} {show_shape(node.dims)}"
        log.info(("" if run or what else format["prologue"]) + header)
        for number, steps in enumerate(filter(len, sequences)):
            marks = {"\\n": "\n", "\\r": "\r", "\\t": "\t", "\\s": " ", "%s": node.name, "%n": run + 1, "%d": number}
            marks["%x"] = " ".join(map(str, (*node.dims, len(steps))))
            text = dict(format)
            for mark, meaning in marks.items():
                text = {key: template.replace(mark, str(meaning)) for key, template in text.items()}
            cells = [_cells(sample, format, labels) for sample in steps[: self.only_up_to_t]]
            lines = cells if format["transpose"] == "True" or format["type"] == "sparse" else zip(*cells)
            body = text["sampleSeparator"].join(map(text["elementSeparator"].join, lines))
            log.info(
                text["sequenceSeparator"] * (number > 0) + text["sequencePrologue"] + body + text["sequenceEpilogue"]
            )

    def _format(self) -> dict[str, str]:
        """Check `formatting`, and fill in the defaults."""
        format = _FORMAT_DEFAULTS | dict(setting.partition("=")[::2] for setting in self.formatting)
        for key in format:
            require_choice(key, _FORMAT_DEFAULTS, "format key")
        require_choice(format["type"], ("real", "category", "sparse"), "format type")
        if not re.fullmatch(r"[-+ #0]*\d{0,3}(\.\d{0,3})?", format["precisionFormat"]):
            raise BrainpyError(
                f"precisionFormat is a width and a precision, such as '8.3', not '{format['precisionFormat']}'"
            )
        if path := format["labelMappingFile"]:
            read_labels(user_path(path))
        return format


def _cells(sample: np.ndarray, format: dict[str, str], labels: list[str]) -> list[str]:
    """Format a flat sample: each element, the largest one's label, or each non-zero one with its label."""
    number = f"%{format['precisionFormat']}f"

    def label(index: int) -> str:
        return labels[index] if index < len(labels) else str(index)

    if format["type"] == "category":
        return [label(int(sample.argmax()))]
    if format["type"] == "sparse":
        return [f"{number % value if value != 1 else ''}[{label(at)}]" for at, value in enumerate(sample) if value]
    return [number % value for value in sample]
