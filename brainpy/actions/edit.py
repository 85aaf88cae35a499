"""The `edit` action: run a MEL script, or save the network of a BrainScript builder as a model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from brainpy import log
from brainpy.actions.base import Action, CommandResult, Networks
from brainpy.actions.dump import write_nodes
from brainpy.config import Block, Options, Value, option, options
from brainpy.errors import BrainpyError, Span
from brainpy.formats.edited import save_edited
from brainpy.frontends import mel
from brainpy.frontends.ndl import load_macros
from brainpy.graph.node import Network, Node
from brainpy.ops.initialization import initialize
from brainpy.runtime.settings import RunSettings


@options("edit")
class EditOptions(Options):
    edit_path: Value | None = option(None, help="the MEL script")
    ndl_macros: Value | None = option(None, help="files of NDL macros for the script, as `a+b`")
    output_model_path: Path | None = option(
        None, output=True, help="where to save the network of a `BrainScriptNetworkBuilder`"
    )
    make_mode: bool = option(True, help="leave `outputModelPath` as it is if it exists")


@dataclass
class _Files:
    """What a script loads and saves. In a check, nothing is written."""

    networks: Networks
    writing: bool
    saved: dict[str, Network] = field(default_factory=dict)
    """By real path."""

    def load(self, path: Path, span: Span) -> Network:
        return self.saved.get(os.path.realpath(path)) or self.networks.load(path, span, exact_sizes=True)

    def save(self, network: Network, path: Path, span: Span | None) -> None:
        self.saved[os.path.realpath(path)] = network
        if self.writing:
            initialize(network)
            save_edited(network, path)
            log.info(f"Model with {len(network.nodes)} nodes saved as '{path}'.")

    def dump(self, network: Network, nodes: Sequence[Node], path: Path, span: Span, values: bool) -> None:
        if os.path.realpath(path) in self.saved:
            raise BrainpyError(f"writing '{path}' would replace the model saved there", span, "choose another path")
        if self.writing:
            initialize(network)
            write_nodes(nodes, path, span, values)


class Edit(Action):
    edits_models = True

    def __init__(self, block: Block, run: RunSettings) -> None:
        super().__init__(block, run)
        self.options = options = block.read(EditOptions)
        from_builder = block.get("BrainScriptNetworkBuilder") and (options.output_model_path or not options.edit_path)
        self._model_path = block.require("outputModelPath").path() if from_builder else None
        if not (from_builder or options.edit_path):
            raise block.missing("editPath", "the MEL script")
        self._saved: dict[str, Network] = {}

    def check(self, networks: Networks) -> Network | None:
        self._saved = {}
        self._saved = self._edit(_Files(networks, writing=False))
        return next(reversed(self._saved.values()), None)

    def stand_in(self, path: Path, checked: Network | None) -> Network | None:
        return self._saved.get(os.path.realpath(path))

    def execute(self, networks: Networks) -> CommandResult:
        self._saved = {}
        self._edit(_Files(networks, writing=True))
        if self._model_path and not self.outputs:
            log.info(f"'{self._model_path}' exists, so it is left as it is. Add makeMode=false to build it anew.")
        return CommandResult(files=list(self.outputs))

    def _edit(self, files: _Files) -> dict[str, Network]:
        if path := self._model_path:
            kept, span = self.options.make_mode and path.is_file(), self.options.span("output_model_path")
            self.outputs = {} if kept else {path: span}
            if not kept:
                files.save(files.networks.build(self.block), path, span)
            return files.saved
        definitions = load_macros(self.options.ndl_macros, self.block)
        statements = mel.read_statements(self.block.require("editPath"), self.block, definitions)
        self.outputs = dict(mel.outputs_of(statements))
        if not (self.outputs or files.writing):
            log.warn("the script saves nothing", self.options.span("edit_path"), "end it with SaveModel(model, file)")
        mel.Editor(files, self.block, definitions, files.networks.seed_counter(), self.run.dtype).run(statements)
        return files.saved
