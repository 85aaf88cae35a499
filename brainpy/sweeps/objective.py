"""Choosing the figure that ranks a sweep's runs."""

import re
from dataclasses import dataclass
from typing import Literal

from brainpy.actions.evaluate import Evaluate
from brainpy.actions.train import Train
from brainpy.config import Options, option, options
from brainpy.errors import BrainpyError, suggest
from brainpy.metrics.direction import higher_is_better
from brainpy.metrics.totals import Metric
from brainpy.runner.commands import Command
from brainpy.runner.plan import Plan
from brainpy.sweeps.space import SweepOptions
from brainpy.training.control import is_score
from brainpy.training.criteria import reported_nodes

_VALIDATION_NAME = re.compile(r"(?i:valid)|(?:(?<![A-Za-z])(?i:dev|val|cv)|Dev|Val|CV)(?![a-z])")
Data = Literal["validation", "training", "test"]
_PREFERRED: tuple[Data, ...] = ("validation", "training", "test")


@options("sweep")
class DirectionOptions(Options):
    higher_is_better: tuple[str, ...] = option((), extension=True, help="metrics whose best value is the highest")
    lower_is_better: tuple[str, ...] = option((), extension=True, help="metrics whose best value is the lowest")


def column(command: str, node: str, validation: bool = False) -> str:
    """Name a figure. `validation` means that of a training's validation data."""
    return f"{command}.{'validation.' * validation}{node}"


@dataclass(frozen=True)
class Objective:
    """The figure that ranks the runs."""

    column: str
    node: str
    data: Data
    higher_is_better: bool
    watched: str | None
    """The training command that reports it for the validation data after each epoch, if one does."""


def find_objective(plan: Plan, options: SweepOptions) -> Objective | None:
    """Take the figure that `sweepMetric` names, or else the main one of the last command that validates."""
    figures = [figure for command in reversed(plan.commands) for figure in _figures(command)]
    figures.sort(key=lambda figure: _PREFERRED.index(figure[1]))
    if wanted := options.sweep_metric.lower():
        names = [name for name, *_ in figures]
        figures = [each for each in figures if wanted in (each[0].lower(), each[3].node.name.lower())]
        if not figures:
            message = f"no command reports '{options.sweep_metric}'"
            raise BrainpyError(message, options.span("sweep_metric"), suggest(options.sweep_metric, names))
    if not figures:
        return None
    name, data, command, metric = figures[0]
    sgd = next((each.action.sgd for each in [command, *plan.commands] if isinstance(each.action, Train)), None)
    network = metric.network
    criteria = reported_nodes(network, sgd) if sgd and command.action.trains else network.groups["criterion"]
    criterion = next(iter(criteria), None)
    with plan.working_on(command, plan.networks):
        if sgd:
            higher = is_score(metric, criterion, sgd, "the sweep")
        else:
            higher = higher_is_better(metric, criterion, command.block.read(DirectionOptions), "the sweep")
    each_epoch = command.action.trains and data == "validation"
    return Objective(name, metric.node.name, data, higher, command.block.name if each_epoch else None)


def _figures(command: Command) -> list[tuple[str, Data, Command, Metric]]:
    """List what a command reports, its main figure first: what early stopping watches, or an evaluation node."""
    action, network, name = command.action, command.network, command.block.name
    if network and isinstance(action, Train):
        criterion, *others = reported_nodes(network, action.sgd)
        stopping = action.sgd.early_stopping
        first = (stopping.metric or criterion.name).lower() if stopping.patience else None
        nodes = sorted([*others, criterion], key=lambda node: node.name.lower() != first)
        metrics = [Metric(network, node, is_criterion=node is criterion) for node in nodes]
        parts: list[Data] = ["validation", "training"] if action.validation else ["training"]
        return [
            (column(name, each.node.name, part == "validation"), part, command, each)
            for part in parts
            for each in metrics
        ]
    if network and isinstance(action, Evaluate):
        data: Data = "validation" if command.action_name == "cv" or _VALIDATION_NAME.search(name) else "test"
        return [(column(name, each.node.name), data, command, each) for each in action.prepare(network)]
    return []
