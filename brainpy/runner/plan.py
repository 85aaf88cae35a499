"""Validating all of a config's commands before any runs. `brainpy check` and a run share this, so they agree."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from brainpy import log
from brainpy.config import RECORDS, TopLevel, load_config
from brainpy.config.arguments import names_program
from brainpy.config.unused import KeyReview
from brainpy.errors import BrainpyError, Diagnostics, ErrorGroup, Span, out_of_memory
from brainpy.files import Inputs, check_writable, same_file, tracking
from brainpy.graph.lint import warn_of_nonlinear_sums
from brainpy.runner import outputs
from brainpy.runner.commands import Command, find_commands, import_all_actions
from brainpy.runtime.settings import LogOptions, RunOptions, RunSettings
from brainpy.training.distributed import launch

if TYPE_CHECKING:
    from brainpy.runner.networks import ExecutingNetworks


def _load_program(arguments: Sequence[str]) -> TopLevel:
    from brainpy.frontends.brainscript.whole_file import load_program

    import_all_actions()
    settings = (each for record in RECORDS for each in record.declared() if not each.record)
    return load_program(arguments, {key.lower() for each in settings for key in (each.key, *each.aliases)})


class Plan:
    """A config's commands and what is wrong with them. Constructing it needs no JAX; `validate` does.

    Only a config that cannot be parsed raises an error. Other mistakes go to `diagnostics`.
    """

    def __init__(self, arguments: Sequence[str], *, thorough: bool = False) -> None:
        self.diagnostics = Diagnostics()
        self._config_files = Inputs()
        with tracking(self._config_files):
            self.top = top = _load_program(arguments) if names_program(arguments) else load_config(arguments)
        self.log_options = options = top.read(LogOptions)
        self.commands = find_commands(top, options.command, self.diagnostics)
        self._commands_missing = bool(self.diagnostics.errors)
        rank, size = 0, 1
        with self.diagnostics.collecting():
            rank, size = launch.launch_rank(top)
        parallel = size > 1 if options.parallel_train is None else options.parallel_train
        names = [name.text for name in options.command or ()] or ["train"]
        self.log_path = outputs.log_path(options, names, rank if parallel else None)
        """None also where the log must not be written, which is then one of the errors."""
        self.run = RunSettings(top, RunOptions(), parallel, rank if parallel else 0, thorough, self._config_files)
        with self.diagnostics.collecting():
            self.run.options = top.read(RunOptions)
            # When tracing, CNTK also reports undefined variables in values that nothing uses.
            for key in top.contents.values if self.run.options.trace_level > 0 else ():
                top.peek(key)
        self._check_log_and_done_file([])

    @cached_property
    def networks(self) -> ExecutingNetworks:
        from brainpy.runner.networks import ExecutingNetworks

        return ExecutingNetworks(self.run)

    def validate(self) -> None:
        """Read every command's options, check each, and review the keys that were left unread."""
        if not self.commands:
            return
        with log.warnings_to(self.diagnostics):
            for command in self.commands:
                with self.diagnostics.collecting():
                    command.read_options(self.run)
            for number, command in enumerate(self.commands, 1):
                command.action.later = [later.action for later in self.commands[number:]]
            self.check()
            for command in self.commands:
                if command.network and command.action.trains:
                    with self.diagnostics.collecting():
                        warn_of_nonlinear_sums(command.network)
        self._check_log_and_done_file(self.commands)
        KeyReview(self.top, import_all_actions, self.diagnostics).run()

    def check(self) -> None:
        """Check each of the commands that have not run yet, as if those before it had."""
        from brainpy.runner.networks import CheckingNetworks

        networks = CheckingNetworks(self.networks, self._commands_missing)
        for command in self.commands:
            command.network = command.waits_for = None
            networks.commands.append(command)
            command.inputs.is_pending = networks.will_be_written
            try:
                with self.diagnostics.collecting(), self.working_on(command, networks):
                    command.network = command.action.check(networks)
            except outputs.NotYetWritten as pending:
                command.waits_for = pending.path
            command.inputs.is_pending = lambda path: False
        for command in self.commands:
            with self.diagnostics.collecting():
                self._check_outputs(command)

    def log_warnings(self) -> None:
        """Log the warnings that have not been logged."""
        warnings, self.diagnostics.warnings = self.diagnostics.warnings, []
        for warning in warnings:
            log.warn(warning.message, warning.span, warning.hint, warning.notes)

    @contextmanager
    def working_on(self, command: Command, networks: ExecutingNetworks) -> Iterator[None]:
        """Use the command's device, track its inputs, and place errors that have no place at its block."""
        from brainpy.runtime.device import choose_device, computing_on

        device, networks.device_id = choose_device(command.options.device_id, command.options.span("device_id"))
        options = self.run.options
        deterministic = options.force_deterministic_algorithms is not False
        with computing_on(device, options.precision, deterministic), tracking(command.inputs):
            try:
                yield
            except BrainpyError as error:
                raise (error if isinstance(error, ErrorGroup) else error.at(command.block.span)) from None
            except Exception as error:
                if not (mistake := out_of_memory(error, command.action.trains)):
                    raise
                raise mistake.at(command.block.span) from None

    def _check_outputs(self, command: Command) -> None:
        """Refuse outputs that cannot be written, or would replace an input that no earlier command makes."""
        from brainpy.formats.edited import is_edited

        action, earlier = command.action, self.commands[: self.commands.index(command)]
        visible = outputs.visible_inputs(command.block, action.trains)
        for path, span in action.outputs.items():
            check_writable(path, span)
            left_over = action.edits_models and is_edited(path)
            for inputs in [command.inputs, self._config_files, *([] if left_over else [visible])]:
                inputs.protect_from(path, span)
            if action.writes_reports:
                self._check_report(path, span, [other for other in self.commands if other is not command])
            elif not action.trains:  # Training replaces nothing but its own files, which others may have read.
                if not left_over:
                    self._spare_models(path, span, [other for other in earlier if other.action.trains])
                for other in earlier:
                    if other.action.writes(path):
                        break
                    other.inputs.protect_from(path, span)

    def _check_log_and_done_file(self, commands: Sequence[Command]) -> None:
        if path := self.log_path:
            self.log_path, span = None, self.log_options.span("stderr")
            with self.diagnostics.collecting():
                self._check_report(path, span, commands)
                outputs.check_log_file(path, span)
                self.log_path = path
        if done := self.run.options.done_file:
            with self.diagnostics.collecting():
                self._check_report(done, span := self.run.options.span("done_file"), commands)
                outputs.check_done_file(done, span)
                if path and same_file(done, path):
                    raise BrainpyError(f"doneFile would replace the log '{path}'", span, "choose another path")

    def _check_report(self, path: Path, span: Span | None, commands: Sequence[Command]) -> None:
        """Keep a file that is meant for people off everything that the config names, reads or trains."""
        for inputs in (self._config_files, *(command.inputs for command in commands), outputs.named_inputs(self.top)):
            inputs.protect_from(path, span)
        self._spare_models(path, span, commands)

    def _spare_models(self, path: Path, span: Span | None, commands: Sequence[Command]) -> None:
        """Keep an output off the files that training has written, and off those that these commands will write."""
        for command in commands:
            if command.action.writes(path) and not command.action.writes_reports:
                raise BrainpyError(f"'{path}' is a file of '{command.block.name}'", span, "choose another path")
        if outputs.holds_tensors(path):
            raise BrainpyError(f"writing '{path}' would replace a model or checkpoint", span, "choose another path")
