"""The `.ckp` file: everything beside the model that a run needs to go on as if it had never stopped.

Version 1 is a safetensors file. Its arrays are `learner/STATE/PARAMETER` and `workers/STATE/PARAMETER`; its metadata
are `training` (a `RunId`) and `checkpoint`, both JSON. Later releases may add entries, and must read these.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from brainpy.errors import BrainpyError
from brainpy.formats.tensor_file import read_tensors, write_tensors
from brainpy.training.checkpoints.files import RunId
from brainpy.training.learner import Arrays

VERSION = 1
SOURCES_KEY = "sources"
"""Under this metadata key a model holds `Checkpoint.sources` too, since it outlives its checkpoint."""


@dataclass
class History:
    """What the epochs so far have decided."""

    epoch: int = 0
    """How many are finished."""
    samples_seen: int = 0
    minibatches_seen: int = 0
    rate: float | None = None
    """The rate that automatic control would go on with."""
    searched_rates: list[float] = field(default_factory=list)
    minibatch_size: int = 0
    """The last result of the search for one."""
    previous_criterion: float | None = None
    """The controlling value over the last whole interval."""
    interval_criteria: list[float] = field(default_factory=list)
    """Its values since then."""
    reducing: bool = False
    """`continueReduce` has seen its first small gain."""
    records: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The lowest value of each thing that is watched, and its epoch."""
    stopped_of: int = 0
    """If training has decided to end early, what `maxEpochs` was."""
    layouts: dict[str, str] = field(default_factory=dict)
    """`TrainingSetup.layouts`."""

    def record(self, name: str, value: float, margin: float = 0.0) -> int:
        """Note this epoch's value, and give the last epoch that beat the record by more than `margin`."""
        if name not in self.records or value < self.records[name][0] - margin:
            self.records[name] = value, self.epoch
        return self.records[name][1]


@dataclass
class Checkpoint:
    history: History
    rule: str
    learner: dict[str, Arrays]
    workers: dict[str, Arrays]
    sources: dict[str, Any]
    """The network, the data and the settings, as `resume.describe_sources` gives them."""


def write_checkpoint(path: Path, checkpoint: Checkpoint, run_id: RunId) -> None:
    arrays = {
        f"{part}/{key}/{name}": array
        for part, states in (("learner", checkpoint.learner), ("workers", checkpoint.workers))
        for name, state in states.items()
        for key, array in state.items()
    }
    contents = {
        "version": VERSION,
        "history": asdict(checkpoint.history),
        "rule": checkpoint.rule,
        "sources": checkpoint.sources,
    }
    write_tensors(path, arrays, {**run_id.metadata(), "checkpoint": json.dumps(contents)})


def read_checkpoint(path: Path) -> Checkpoint:
    arrays, metadata = read_tensors(path)
    try:
        contents = json.loads(metadata["checkpoint"])
        if contents["version"] > VERSION:
            raise BrainpyError(
                f"'{path}' has checkpoint format {contents['version']}, and this brainpy reads up to {VERSION}",
                hint="upgrade brainpy, or delete that file to go on with a fresh learner state",
            )
        parts: dict[str, dict[str, Arrays]] = {"learner": {}, "workers": {}}
        for full_name, array in arrays.items():
            part, key, name = full_name.split("/", 2)
            parts.setdefault(part, {}).setdefault(name, {})[key] = array
        known = {member.name for member in fields(History)}
        history = History(**{key: value for key, value in contents["history"].items() if key in known})
        return Checkpoint(history, contents["rule"], parts["learner"], parts["workers"], dict(contents["sources"]))
    except AttributeError, KeyError, TypeError, ValueError:
        raise BrainpyError(
            f"the checkpoint '{path}' is damaged", hint="delete it to go on with a fresh learner state"
        ) from None
