"""The process of one run: `python -m brainpy.sweeps.worker FOLDER ARGUMENT ...`."""

import math
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from brainpy import log
from brainpy.actions.base import CommandResult
from brainpy.actions.train import Train
from brainpy.errors import BrainpyError
from brainpy.files import Inputs, tracking
from brainpy.runner.plan import Plan
from brainpy.runner.run import run_commands
from brainpy.runtime.allocator import keep_freed_memory
from brainpy.sweeps.objective import column
from brainpy.sweeps.redirect import RunFolder
from brainpy.sweeps.runs import Run, digest
from brainpy.training.checkpoints.files import ModelFiles

MAX_INPUTS_RECORDED = 1000
"""For each command. The lists that name more files come first."""


def execute(run: Run, arguments: Sequence[str], owns_process: bool = True) -> None:
    """Run the commands with their outputs in the run's folder, and save what came of it."""
    folder = RunFolder(run.folder)
    models: dict[str, ModelFiles] = {}

    def relative(path: Path) -> str:
        return os.path.relpath(path, folder.folder)

    def validate(plan: Plan) -> None:
        folder.validate(plan)
        inputs = [path for command in plan.commands for path in islice(command.inputs.files, MAX_INPUTS_RECORDED)]
        inputs = [path for path in dict.fromkeys(inputs + folder.starting_models) if not folder.holds(path)]
        models.update({each.block.name: each.action.files for each in plan.commands if isinstance(each.action, Train)})
        run.configs = {relative(path): digest(path, is_config=True) for path in plan.run.config_files.files}
        run.inputs = {relative(path): digest(path) for path in inputs}
        run.metrics_files = {name: relative(files.metrics) for name, files in models.items()}
        run.save()

    try:
        with log.logging_to(sys.stderr), tracking(Inputs()):
            results = folder.attempt(lambda: run_commands(arguments, owns_process=owns_process, validate=validate))
        run.status = "finished"
        run.metrics = {key: value for each in results for key, value in _figures(each, models).items()}
    except BrainpyError as error:
        print(error, file=sys.stderr)
        run.status, run.error = "failed", error.mistakes()[0].message
    except Exception as error:
        traceback.print_exc()
        run.status, run.error = "failed", f"{type(error).__name__}: {error}"
    run.save()


def _figures(result: CommandResult, models: dict[str, ModelFiles]) -> dict[str, float | None]:
    """Return a command's metrics by column. A training's are those of the epoch whose model it has kept."""
    parts = {False: result.metrics}
    if result.epochs and "training" in result.epochs[-1]:
        kept = (files := models[result.command]).run_id(files.final)
        record = next((each for each in result.epochs if kept and each["epoch"] == kept.epoch), result.epochs[-1])
        parts = {False: record["training"], True: record.get("validation", {})}
    return {
        column(result.command, name, validation): float(value) if value is not None and math.isfinite(value) else None
        for validation, values in parts.items()
        for name, value in values.items()
    }


def _end_with_sweep() -> None:
    """Standard input is a pipe from the sweep, which closes even if that is killed."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    keep_freed_memory()
    threading.Thread(target=_end_with_sweep, daemon=True).start()
    with suppress(KeyboardInterrupt):
        execute(Run.load(Path(sys.argv[1])), sys.argv[2:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # Every file is closed by now, and Python's own clean-up of JAX is slow.
