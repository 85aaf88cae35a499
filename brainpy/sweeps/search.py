"""Choosing a sweep's next run: from a grid, or by Optuna's samplers and its median pruner."""

from typing import Any

from brainpy import extras
from brainpy.errors import BrainpyError
from brainpy.sweeps.objective import Objective
from brainpy.sweeps.runs import Run, SweepFolder
from brainpy.sweeps.space import Setting, Space, folded

MAX_REPEATS = 200
"""After so many draws in a row that have all been run, the choices count as used up."""
RANDOM_TRIALS = 10
"""TPE models the results only once it has so many."""
UNPRUNED_TRIALS = 5
"""So many must have finished before their median means anything."""
UNPRUNED_EPOCHS = 1
SEED_STEP = 2**20
"""Added for each earlier run, so that a resume repeats neither the first draws nor those of a nearby `sweepSeed`."""


class Grid:
    """Gives each combination that has no result yet."""

    def __init__(self, space: Space, folder: SweepFolder) -> None:
        self.runs = [folder.find(settings) or folder.add(settings) for settings in space.grid()]
        """Those that the arguments ask for, from earlier sweeps too."""
        self._waiting = [run for run in reversed(self.runs) if not run.is_over]

    @property
    def remaining(self) -> int:
        return len(self._waiting)

    def ask(self) -> Run | None:
        return self._waiting.pop() if self._waiting else None

    def should_prune(self, run: Run) -> bool:
        return False

    def tell(self, run: Run) -> None:
        pass


class Search:
    """Draws settings with Optuna. Its study is rebuilt from the runs' folders, so those are all that a resume needs."""

    def __init__(self, space: Space, folder: SweepFolder, objective: Objective | None) -> None:
        if not objective:
            raise BrainpyError(
                "a search needs a metric, and no command reports one", hint="add a train or eval command"
            )
        self._optuna = optuna = extras.require("optuna", extra="tune")
        self._space, self._folder, self._objective = space, folder, objective
        self._distributions = {each.key: self._distribution(each) for each in space.swept}
        self.runs = [run for run in folder.runs if self._parameters(run) is not None]
        self._waiting = [run for run in reversed(self.runs) if run.status == "unfinished"]
        self._trials: dict[Run, Any] = {}
        self._reported: dict[Run, int] = {}
        seed = space.options.sweep_seed + len(self.runs) * SEED_STEP
        self._sampler = self._random = optuna.samplers.RandomSampler(seed=seed)
        if space.search == "tpe":
            self._sampler = optuna.samplers.TPESampler(seed=seed + 1, n_startup_trials=RANDOM_TRIALS)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce the study.
        self._study = optuna.create_study(
            direction="maximize" if objective.higher_is_better else "minimize",
            sampler=self._sampler,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=UNPRUNED_TRIALS, n_warmup_steps=UNPRUNED_EPOCHS + 1),
        )
        optuna.logging.set_verbosity(verbosity)
        for run in self.runs:
            if run.status != "unfinished":
                state, value = self._outcome(run)
                known = {"params": self._parameters(run), "distributions": self._distributions}
                self._study.add_trial(
                    optuna.trial.create_trial(state=state, value=value, intermediate_values=self._curve(run), **known)
                )

    @property
    def remaining(self) -> int:
        return len(self._waiting) + max(0, self._space.options.sweep_trials - len(self.runs))

    def ask(self) -> Run | None:
        if self._waiting:
            self._study.enqueue_trial(self._parameters(run := self._waiting.pop()))
            self._trials[run] = self._study.ask(self._distributions)
            return run
        for repeat in range(MAX_REPEATS if self.remaining else 0):
            self._study.sampler = self._random if repeat else self._sampler  # TPE would keep to what it knows.
            trial = self._study.ask(self._distributions)
            drawn = {
                each.key: each.range.spell(trial.params[each.key]) if each.range else trial.params[each.key]
                for each in self._space.swept
            }
            if not self._folder.find(settings := self._space.complete(drawn)):
                self.runs.append(run := self._folder.add(settings))
                self._trials[run] = trial
                return run
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        return None

    def should_prune(self, run: Run) -> bool:
        """Report the epochs that a running trial has finished, and tell whether it should stop."""
        if not (self._space.options.sweep_prune and self._objective.watched):
            return False
        run.reload()
        return self._report(run) and run.status == "unfinished" and self._trials[run].should_prune()

    def tell(self, run: Run) -> None:
        self._report(run)
        state, value = self._outcome(run)
        self._study.tell(self._trials.pop(run), value, state)

    def _report(self, run: Run) -> bool:
        new = {epoch: value for epoch, value in self._curve(run).items() if epoch > self._reported.get(run, 0)}
        for epoch, value in new.items():
            self._trials[run].report(value, epoch)
            self._reported[run] = epoch
        return bool(new)

    def _curve(self, run: Run) -> dict[int, float]:
        node, records = self._objective.node, run.epochs(self._objective.watched)
        return {each["epoch"]: value for each in records if (value := each.get("validation", {}).get(node)) is not None}

    def _outcome(self, run: Run) -> tuple[Any, float | None]:
        """Return a trial's state and value. A failed run counts as pruned, so that TPE avoids settings that diverge."""
        states, value = self._optuna.trial.TrialState, run.metrics.get(self._objective.column)
        return (states.COMPLETE, value) if run.status == "finished" and value is not None else (states.PRUNED, None)

    def _distribution(self, setting: Setting) -> Any:
        kinds, span = self._optuna.distributions, setting.range
        if not span:
            return kinds.CategoricalDistribution(setting.values)
        return (kinds.IntDistribution if span.whole else kinds.FloatDistribution)(span.low, span.high, log=span.log)

    def _parameters(self, run: Run) -> dict[str, Any] | None:
        """Return a run's values as Optuna has them, or None if this search could not have drawn it."""
        given, parameters = folded(run.settings), dict[str, Any]()
        texts = {each.key: given.get(each.key.lower(), "") for each in self._space.swept}
        for each in self._space.swept:
            text, span = texts[each.key], each.range
            try:
                value = parameters[each.key] = (int if span.whole else float)(text) if span else text
            except ValueError:
                return None
            if not (span.low <= float(value) <= span.high if span else text in each.values):
                return None
        return parameters if folded(self._space.complete(texts)) == given else None
