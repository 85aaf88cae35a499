"""Check every config under Tutorials/ and Examples/ in a checkout of CNTK, and list those that do not build.

A config builds if `brainpy` accepts the options of all the commands that it lists, builds their networks, and turns
what training, evaluation and `write` compute into a `Program`. Nothing is run, compiled by XLA, or written into the
checkout. What the checkout lacks is stood in for:

- Data is not read. A reader's streams must have the inputs' names and sizes, if it can tell them without its files.
  A `writer` block's options are read, but not its lists of files.
- A model that this or another config trains is that network, with zeros for what training would find.
- Variables that CNTK's shell scripts set, the files that they copy, and a pretrained model are in cntk_configs.toml.
"""

import argparse
import io
import math
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from brainpy import log
from brainpy.actions.base import Action
from brainpy.actions.evaluate import Evaluate
from brainpy.actions.train import Train
from brainpy.actions.write import Write
from brainpy.compiler import Program, TrainMode
from brainpy.data import Reader
from brainpy.errors import BrainpyError, Span
from brainpy.frontends import BuildSettings, Seeds
from brainpy.frontends.brainscript import build_from_text
from brainpy.graph.edit import copy_network
from brainpy.graph.node import Network, Node
from brainpy.ops.initialization import initialize
from brainpy.ops.leaves import LearnableParameter
from brainpy.runner import networks
from brainpy.runner.commands import Command
from brainpy.runner.outputs import NotYetWritten
from brainpy.runner.plan import Plan
from brainpy.runtime.writers import Writer

STAND_INS = Path(__file__).with_name("cntk_configs.toml")
_ACTION = re.compile(rb"(?im)^[^#\n]*\baction\s*=")
_TRAINING = re.compile(rb'(?im)^[^#\n]*\baction\s*=\s*"?train')


def find_configs(checkout: Path) -> list[Path]:
    """List the `.cntk` files with an action, those that train first. The others hold variables or labels."""
    paths = (path for folder in ("Tutorials", "Examples") for path in (checkout / folder).rglob("*.cntk"))
    texts = {path: text for path in paths if _ACTION.search(text := path.read_bytes())}
    return sorted(texts, key=lambda path: (not _TRAINING.search(texts[path]), path))


def as_if_trained(network: Network) -> Network:
    """Copy a network and give it values. The zeros take no memory."""
    network = copy_network(network)
    for node in network.nodes:
        is_drawn = isinstance(node.op, LearnableParameter) and node.op.is_random
        if node.value is None and (is_drawn or node.op.precomputed):
            node.value = np.broadcast_to(np.zeros((), network.dtype), node.array_shape)
    initialize(network)
    return network


def compare_streams(action: Action, reader: Reader, nodes: Iterable[Node], **_: object) -> None:
    """Take the place of `Action.bind_inputs`, which would read the data."""
    try:
        dims = reader.dims()
    except BrainpyError, NotYetWritten:
        return
    for node in nodes:
        if dims.get(node.name) != math.prod(node.dims):
            given = f"{dims[node.name]} elements" if node.name in dims else "no stream"
            raise BrainpyError(f"the reader has {given} for '{node.name}', of {math.prod(node.dims)}", reader.span)


def compile_command(command: Command) -> None:
    action = command.action
    if command.waits_for:
        raise BrainpyError(f"'{command.block.name}' cannot be checked before '{command.waits_for}' has been written")
    if command.network is None:
        return
    network = as_if_trained(command.network)
    if isinstance(action, Train):
        action.prepare(network).program(TrainMode())
    elif isinstance(action, Evaluate):
        action.executor(network, action.prepare(network))
    elif isinstance(action, Write):
        Program(network, network.named(action.options.output_node_names) or network.groups["output"])


class Checker:
    """Checks one config after another, and remembers the models that they train."""

    def __init__(self, checkout: Path, scratch: Path, stand_ins: dict[str, Any]) -> None:
        self._checkout, self._scratch, self._stand_ins = checkout, scratch, stand_ins
        self._models: dict[Path, Network] = {}

    def check(self, config: Path) -> list[BrainpyError]:
        """Return what keeps the config from building."""
        with (
            chdir(config.parent),
            log.logging_to(io.StringIO()),
            patch.object(Action, "bind_inputs", compare_streams),
            patch.object(Reader, "minibatch_count", return_value=0),
            patch.object(Writer, "prepare", return_value={}),
            patch.object(networks, "CheckingNetworks", self._networks_class()),
        ):
            try:
                plan = Plan(self._prepare(config))
                plan.validate()
            except BrainpyError as error:
                return [error]
            for command in [] if plan.diagnostics.errors else plan.commands:
                with plan.diagnostics.collecting(), plan.working_on(command, plan.networks):
                    compile_command(command)
            for command in plan.commands:
                if isinstance(command.action, Train) and command.network:
                    self._models[command.action.files.final.resolve()] = command.network
            return plan.diagnostics.errors

    def _prepare(self, config: Path) -> list[str]:
        """Do what the entries that match the config say, and return its command line."""
        scratch = self._scratch / config.parent.relative_to(self._checkout)
        entries = [entry for entry in self._stand_ins["configs"] if config.match(entry["match"])]

        def lines(key: str) -> list[str]:
            given = "\n".join(entry.get(key, "") for entry in entries)
            return given.format(folder=config.parent, scratch=scratch).split()

        for entry in entries:
            for target, source in entry.get("copies", {}).items():
                (scratch / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, scratch / target)
            for path, script in entry.get("models", {}).items():
                self._models[Path(path).resolve()] = build_from_text(script, BuildSettings(), Seeds())
        variables = self._scratch / "variables.cntk"
        variables.write_text("\n".join(lines("variables")), encoding="utf-8")
        return [f"configFile={variables}", *lines("before"), f"configFile={config.name}", *lines("after")]

    def _networks_class(self) -> type[networks.CheckingNetworks]:
        models = self._models

        class StandInNetworks(networks.CheckingNetworks):
            def will_be_written(self, path: Path) -> bool:
                return path.resolve() in models or super().will_be_written(path)

            def load(self, path: Path, span: Span | None = None) -> Network:
                return self._read(path, span)

            def _read(self, path: Path, span: Span | None) -> Network:
                writer = self.writer(path)
                network = writer.stand_in(path, self.earlier[writer]) if writer else models.get(path.resolve())
                return as_if_trained(network) if network else super()._read(path, span)

        return StandInNetworks


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="the root of CNTK's repository")
    parser.add_argument("-k", metavar="REGEX", default="", help="only the configs whose paths match")
    parser.add_argument("-v", action="store_true", help="show every error in full")
    given = parser.parse_args(argv)
    checkout = given.checkout.resolve()
    if not (configs := [path for path in find_configs(checkout) if re.search(given.k, path.as_posix())]):
        parser.error(f"there are no such configs under '{checkout}/Tutorials' or '{checkout}/Examples'")
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(checkout, Path(scratch), tomllib.loads(STAND_INS.read_text(encoding="utf-8")))
        for config in configs:
            if errors := checker.check(config):
                failed += 1
                print(config.relative_to(checkout).as_posix())
                reasons = map(str, errors) if given.v else dict.fromkeys(error.message for error in errors)
                print(re.sub("(?m)^", "    ", "\n".join(reasons)).replace(scratch, "SCRATCH"), flush=True)
    print(f"{len(configs) - failed} of {len(configs)} configs build.")


if __name__ == "__main__":
    main(sys.argv[1:])
