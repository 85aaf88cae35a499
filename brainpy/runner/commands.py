"""Finding the commands that a config asks for, and the action of each. This needs no JAX."""

import pkgutil
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from brainpy.actions import ACTIONS, REFUSED_ACTIONS
from brainpy.actions.base import Action, Networks
from brainpy.config import Block, TopLevel, Value
from brainpy.config.unused import command_names
from brainpy.errors import NEAR_MISS, BrainpyError, Diagnostics, nearest, suggest
from brainpy.graph.node import Network
from brainpy.runner.outputs import CommandInputs
from brainpy.runtime.settings import CommandOptions, RunSettings

_ADVERTISED = [name for name in ACTIONS if name not in ("trainRNN", "dumpnode")]


@dataclass(eq=False)
class Command:
    """One action of one top-level block, and what its check found."""

    block: Block
    action_name: str
    options: CommandOptions
    action: Action = field(init=False)
    inputs: CommandInputs = field(default_factory=CommandInputs)
    network: Network | None = None
    waits_for: Path | None = None
    """The file without which its check is not complete."""

    def __str__(self) -> str:
        return f"Command {self.block.name}: {self.action_name}"

    def read_options(self, run: RunSettings) -> None:
        """Make the action. If that raises an error, a stand-in is left, so that the other checks can go on."""
        kind = action_class(self.action_name)
        self.action = (_UnreadableTraining if kind.trains else _Unreadable)(self.block, run)
        self.action = kind(self.block, run)


class _Unreadable(Action):
    def check(self, networks: Networks) -> Network | None:
        from brainpy.frontends.registry import builder_key

        return networks.outline(self.block) if builder_key(self.block) else None


class _UnreadableTraining(_Unreadable):
    """Claims its models, so that later commands do not report them as missing."""

    trains = True

    def writes(self, path: Path) -> bool:
        model = self.block.get("modelPath")
        if not (model and model.text):
            return False
        return re.fullmatch(re.escape(str(model.path())) + r"(\.\d+|_\w+)?", str(path)) is not None


def find_commands(top: TopLevel, listed: Sequence[Value] | None, diagnostics: Diagnostics) -> list[Command]:
    """Return the commands that `command` lists, in order."""
    if value := top.get("type"):
        diagnostics.add(BrainpyError("a top-level 'type' is an old name", value.key_span, "write precision = ..."))
    commands = []
    names: Sequence[Value | None] = listed or [None]
    for name in names:
        with diagnostics.collecting():
            block = _command_block(top, name)
            options = block.read(CommandOptions)
            commands += [Command(block, _action_name(action), options) for action in options.action]
    return commands


def _command_block(top: TopLevel, name: Value | None) -> Block:
    key = name.text if name else "train"
    if (value := top.get(key)) and value.is_block:
        return top.block(key)
    names = command_names(top)
    if name:
        raise BrainpyError(f"there is no command block '{key}'", name.span, suggest(key, names))
    if close := nearest("command", top.local_keys(), NEAR_MISS):
        span = top.contents.values[close.lower()].key_span
        raise BrainpyError("no command is given", span, f"write command = {':'.join(names) or 'NAME'}")
    hint = f"add command={':'.join(names)}" if names else 'a command is a block such as Train = { action = "train" ...'
    raise BrainpyError("no command is given, and there is no block 'train'", hint=hint)


def _action_name(action: Value) -> str:
    if action.text in REFUSED_ACTIONS:
        raise BrainpyError(f"CNTK's action '{action.text}' is not supported", action.span, REFUSED_ACTIONS[action.text])
    if action.text not in ACTIONS:
        raise BrainpyError(f"unknown action '{action.text}'", action.span, suggest(action.text, _ADVERTISED))
    return action.text


def action_class(name: str) -> type[Action]:
    return pkgutil.resolve_name(f"brainpy.actions.{ACTIONS[name]}")


def import_all_actions() -> None:
    """Make `config.RECORDS` list the options of every action."""
    for name in ACTIONS:
        action_class(name)
