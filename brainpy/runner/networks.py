"""Building and loading commands' networks: once to check them all, and once to run them."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from brainpy.actions.base import Action, Networks
from brainpy.config import Block
from brainpy.data import Reader, open_reader
from brainpy.data.preprocessing import Preprocessing
from brainpy.errors import BrainpyError, Note, Span
from brainpy.files import note_input
from brainpy.formats import load_model
from brainpy.frontends import BuildSettings, Seeds, registry
from brainpy.graph.node import Network
from brainpy.ops.classification import name_classes
from brainpy.ops.initialization import initialize
from brainpy.ops.leaves import LearnableParameter
from brainpy.runner.commands import Command
from brainpy.runner.outputs import NotYetWritten
from brainpy.runtime.settings import RunSettings
from brainpy.training.checkpoints.files import ModelFiles


@dataclass
class _Cache:
    """What the checks have made, kept so that no builder is evaluated and no model is read twice."""

    built: dict[Block, tuple[Seeds, Seeds, Network]] = field(default_factory=dict)
    """By command: the seed counter before and after, and the network."""
    loaded: dict[Path, Network] = field(default_factory=dict)


@dataclass
class _LoadsPreprocessing(Exception):
    """Makes a builder start again, since the sizes that it has had from the reader may not be the loaded model's."""

    preprocessing: Preprocessing


class ExecutingNetworks(Networks):
    """Gives networks with values, and keeps the seed counter that runs on from one command to the next."""

    def __init__(self, run: RunSettings) -> None:
        self.run = run
        self.seeds = Seeds(run.seed, constant=run.options.force_constant_random_seed)
        self.cache = _Cache()
        self.device_id = -1
        """The current command's device as BrainScript sees it: -1 for the CPU."""

    def build(self, block: Block, reader: Reader | None = None) -> Network:
        network, self.seeds = self._evaluate(block, reader)
        initialize(network)
        return network

    def outline(self, block: Block) -> Network:
        return self._evaluate(block, None)[0] if registry.builder_key(block) else self.for_inference(block)

    def load(self, path: Path, span: Span | None = None, exact_sizes: bool = False) -> Network:
        return self.cache.loaded.pop(path, None) or self._read(path, span)

    def for_inference(self, block: Block, reader: Reader | None = None) -> Network:
        if registry.builder_key(block):
            return self.build(block, reader)
        model = block.require("modelPath")
        return self.load(model.path(), model.span)

    def seed_counter(self) -> Seeds:
        self.seeds = self.seeds.copy()  # The checks and the cache share the old one.
        return self.seeds

    def _read(self, path: Path, span: Span | None) -> Network:
        return load_model(path, span, self.run.dtype)

    def _evaluate(self, block: Block, reader: Reader | None) -> tuple[Network, Seeds]:
        """Return the builder's network and the seed counter after it; the checked one, if the counter is unchanged."""
        before, after, network = self.cache.built.pop(block, (None, None, None))
        if not (network and after and before == self.seeds):
            try:
                return self._build(block, reader, None)
            except _LoadsPreprocessing as found:
                return self._build(block, reader, found.preprocessing)
        return network, after

    def _build(self, block: Block, reader: Reader | None, loaded: Preprocessing | None) -> tuple[Network, Seeds]:
        """Evaluate the builder. `loaded` is the preprocessing of a model that it is known to load."""
        checksums = {}

        def load(path: Path, span: Span | None) -> Network:
            model = self._read(path, span)
            if model.preprocessing and not loaded:
                raise _LoadsPreprocessing(model.preprocessing)
            checksums[str(path)] = model.checksum()
            return model

        @cache
        def stream_shapes() -> dict[str, list[int]]:
            nonlocal reader
            reader = reader or open_reader(  # A command that only shows the network has not opened it.
                block.block("reader"), dtype=self.run.dtype, seed=self.run.seed, shuffle="config", training=True
            )
            return reader.shapes(loaded)

        settings = BuildSettings(
            dtype=self.run.dtype,
            device_id=self.device_id,
            trace_level=self.run.options.trace_level,
            include_folders=self.run.top.config_folders,
            load=load,
            stream_shapes=stream_shapes,
        )
        after = self.seeds.copy()
        network = registry.build(block, settings, after)
        network.preprocessing = reader.fit(loaded) if reader else loaded
        network.loaded_models = checksums
        name_classes(network)
        return network, after


class CheckingNetworks(ExecutingNetworks):
    """Gives each command the network that it would have once the earlier ones had run, and uses up no seeds."""

    def __init__(self, executing: ExecutingNetworks, commands_missing: bool) -> None:
        super().__init__(executing.run)
        self.seeds, self.cache = executing.seeds, executing.cache
        self.cache.loaded.clear()
        self.commands: list[Command] = []
        """Those that have been checked, and last the one that is being checked."""
        self._commands_missing = commands_missing
        """Whether a command could not be read. It may be the one that writes a model which is missing."""

    def writer(self, path: Path) -> Action | None:
        return command.action if (command := self._writing_command(path)) else None

    def _writing_command(self, path: Path) -> Command | None:
        earlier = (each for each in reversed(self.commands[:-1]) if not each.action.writes_reports)
        return next((each for each in earlier if each.action.writes(path)), None)

    def build(self, block: Block, reader: Reader | None = None) -> Network:
        network, self.seeds = self._evaluate(block, reader)
        if self.run.thorough:
            initialize(network)
        return network

    def load(self, path: Path, span: Span | None = None, exact_sizes: bool = False) -> Network:
        if (writer := self._writing_command(path)) and (stand_in := writer.action.stand_in(path, writer.network)):
            current, is_exact = self.commands[-1], not (writer.action.estimates_sizes or writer.waits_for)
            if is_exact or not exact_sizes:
                current.inputs.add_future(path, span)
                current.waits_for = current.waits_for if is_exact else path
                return stand_in
        note_input(path, span)
        self.cache.loaded[path] = self.cache.loaded.get(path) or self._read(path, span)
        return self.cache.loaded[path]

    def for_inference(self, block: Block, reader: Reader | None = None) -> Network:
        key, model = registry.builder_key(block), block.get("modelPath")
        if key and model and model.text and (model.path().is_file() or self.will_be_written(model.path())):
            unset = (node.op for node in self._evaluate(block, reader)[0].nodes if node.value is None)
            if any(isinstance(op, LearnableParameter) and op.is_random for op in unset):
                raise BrainpyError(
                    f"'{block.name}' would use freshly initialised weights, not the trained model '{model.text}'",
                    block.span,
                    f"move {key} into the training command; to use fresh weights on purpose, change modelPath here",
                    [Note("a network builder in scope wins over modelPath", block.require(key).key_span)],
                )
        return super().for_inference(block, reader)

    def _read(self, path: Path, span: Span | None) -> Network:
        note_input(path, span)
        if self._commands_missing and not os.path.lexists(path):
            raise NotYetWritten(path)
        ModelFiles(path).check_current(span)
        return super()._read(path, span)

    def _evaluate(self, block: Block, reader: Reader | None) -> tuple[Network, Seeds]:
        network, after = super()._evaluate(block, reader)
        self.cache.built[block] = self.seeds, after, network
        return network, after
