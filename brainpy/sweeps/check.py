"""Validating a sweep before any run: the config works, and each swept key changes it."""

import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from brainpy import log
from brainpy.actions.train import TrainOptions
from brainpy.config import Block, Value
from brainpy.config.unused import in_training, opened_blocks
from brainpy.errors import BrainpyError, Note, nearest
from brainpy.runner.plan import Plan
from brainpy.runtime.device import choose_device
from brainpy.source import COMMAND_LINE
from brainpy.sweeps.objective import Objective, find_objective
from brainpy.sweeps.redirect import RunFolder
from brainpy.sweeps.space import Setting, Settings, Space

MAX_CHECKS = 8
"""Combinations that are tried before a sweep is refused. One bad value should only fail its own runs."""


@dataclass(frozen=True)
class Findings:
    """What a sweep needs to know of its config."""

    objective: Objective | None
    training: str | None
    """The command whose curves are drawn."""
    configs: list[Path]
    threads: int | None
    """The config's own limit."""
    accelerated: bool
    chooses_devices: bool
    """Whether it names a device or trains on all of them, so that GPUs cannot be shared out."""
    restarts: bool
    """Whether a top-level `makeMode = false` is all that keeps an interrupted run from going on."""


def check(space: Space) -> Findings:
    """Validate combinations until one works and every swept key has had an effect."""
    findings, first_error, unproven = None, None, list(space.swept)
    refusals: dict[str, BrainpyError] = {}
    longest = max(len(each.values) for each in space.settings)
    for tried, settings in enumerate(islice(_combinations(space), MAX_CHECKS), 1):
        arguments = space.arguments(settings)
        with tempfile.TemporaryDirectory() as empty, chdir("."):
            try:
                plan = _validated(arguments, RunFolder(Path(empty)))
            except BrainpyError as error:
                if first_error and tried >= longest and not findings and _messages(first_error) == _messages(error):
                    break  # No value seems to be the cause.
                first_error = first_error or error
                continue
            for setting in list(unproven):
                if refusal := _without_effect(setting, setting.argument(settings[setting.key]), arguments, plan):
                    refusals.setdefault(setting.key, refusal)
                else:
                    unproven.remove(setting)
            findings = findings or _findings(plan, space)
        if not unproven:
            return findings
    raise refusals[unproven[0].key] if findings else first_error or AssertionError("nothing was checked")


def _messages(error: BrainpyError) -> list[str]:
    return [each.message for each in error.mistakes()]


def _combinations(space: Space) -> Iterator[Settings]:
    seen = []
    for settings in chain(space.diagonal(), space.grid()):
        if settings not in seen:
            seen.append(settings)
            yield settings


def _validated(arguments: Sequence[str], folder: RunFolder) -> Plan:
    start = Path.cwd()

    def validate() -> Plan:
        os.chdir(start)  # An earlier attempt has obeyed `currentDirectory=`.
        plan = Plan(arguments)
        plan.diagnostics.raise_any()
        folder.validate(plan)
        plan.diagnostics.raise_any()
        _prepare_files(plan)
        return plan

    return folder.attempt(validate)


def _prepare_files(plan: Plan) -> None:
    """Run the commands before the first training while a check waits for a file, such as a vocabulary."""
    while any(command.waits_for for command in plan.commands[1:]) and not plan.commands[0].action.trains:
        command = plan.commands.pop(0)
        with log.logging_to(io.StringIO()), log.warnings_to(plan.diagnostics):
            with plan.working_on(command, plan.networks):
                command.action.execute(plan.networks)
            plan.check()
        plan.diagnostics.raise_any()


def _findings(plan: Plan, space: Space) -> Findings:
    plan.log_warnings()
    objective, top = find_objective(plan, space.options), plan.top
    trainings = [command.block.name for command in plan.commands if command.action.trains]
    devices = [command.options.device_id for command in plan.commands]
    simple = len(trainings) == 1 and not any(command.action.edits_models for command in plan.commands)
    return Findings(
        objective,
        (objective and objective.watched) or next(reversed(trainings), None),
        list(plan.run.config_files.files),
        plan.run.options.thread_limit,
        accelerated=any(choose_device(device)[1] >= 0 for device in devices),
        chooses_devices=plan.run.parallel_train or any(isinstance(device, int) and device >= 0 for device in devices),
        restarts=simple and "makemode" in top.contents.fetched and not top.read(TrainOptions).make_mode,
    )


def _without_effect(setting: Setting, argument: str, arguments: list[str], plan: Plan) -> BrainpyError | None:
    """Make the error for a swept key whose text has reached no value that a command has read."""
    start = sum(len(each) + 1 for each in arguments[: arguments.index(argument)])

    def holds_it(value: Value) -> bool:
        origins = (origin for part in value.parts for origin in part.origins)
        return any(source.path == COMMAND_LINE and 0 <= offset - start <= len(argument) for source, offset in origins)

    def values_read(block: Block) -> Iterator[Value]:
        return map(block.peek, block.contents.fetched - block.contents.opened.keys())

    name, blocks = setting.key.rpartition(".")[2].lower(), list(opened_blocks(plan.top))
    used = any(holds_it(value) for block in blocks for value in values_read(block))
    for block in blocks:
        if (hidden := block.contents.hidden_by.get(name)) and holds_it(block.contents.values[name]):
            owner, winner = hidden
            if not holds_it(winner) and (not used or (in_training(owner) and not winner.is_block)):
                path = ".".join([*(outer.name for outer in list(owner.enclosing())[-2::-1]), winner.key])
                message = f"sweeping '{setting.key}' has no effect in {owner}, which has its own"
                return BrainpyError(message, setting.span, f"sweep {path}", [Note("this is used", winner.key_span)])
    if used:
        return None
    variables = plan.top.variable_names
    if setting.key.lower() in variables:
        hint = f"these commands read nothing that holds ${setting.key}$, or a later file sets it again"
    elif close := nearest(setting.key, variables.values()):
        hint = f"did you mean '{close}'?"
    else:
        hint = "put it after configFile=, and name a variable or a key that is read, as in Train.SGD.maxEpochs"
    return BrainpyError(f"sweeping '{setting.key}' has no effect on this config", setting.span, hint)
