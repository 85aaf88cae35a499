"""Going on from a saved model: its learner state, and whether the network, data and settings are the same."""

import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from brainpy import log
from brainpy.data import Reader
from brainpy.errors import BrainpyError, Note
from brainpy.formats import describe_graph, load_model, read_metadata
from brainpy.graph.node import Network, Node
from brainpy.ops.leaves import LearnableParameter
from brainpy.training.checkpoints.files import ModelFiles, ResumePoint
from brainpy.training.checkpoints.format import SOURCES_KEY, Checkpoint, History, read_checkpoint
from brainpy.training.learner import State
from brainpy.training.options import SgdOptions

MAX_CHANGES_LISTED = 6

_NUMBER = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(?![\w.])")
_AFRESH = "add makeMode=false to train afresh, or choose another modelPath"


def describe_sources(network: Network, reader: Reader, settings: Mapping[str, str]) -> dict[str, Any]:
    """Describe what decides a run's result, as JSON data."""
    graph = describe_graph(network)
    for node, description in zip(network.nodes, graph["nodes"]):
        description["attributes"] |= _initial_value(node, network.dtype)
    loaded = sorted(network.loaded_models.values())
    sources = {"network": graph, "loaded": loaded, "data": reader.fingerprint(), "settings": settings}
    return json.loads(json.dumps(sources))


def _initial_value(node: Node, dtype: np.dtype) -> dict[str, Any]:
    """Say how a parameter starts, or what a constant is. Seeds are left out: earlier commands move them."""
    if not isinstance(op := node.op, LearnableParameter):
        return {}
    if op.is_random:
        return {"initial value": f"{op.kind} times {op.init_value_scale:g}"}
    if node.value is None:
        return {}
    value = np.ascontiguousarray(node.value, dtype)
    same = value.size and (value == value.flat[0]).all()
    return {"initial value": str(value.flat[0]) if same else f"an array with CRC {zlib.crc32(value.data):08x}"}


def find_checkpoint(files: ModelFiles, saved: ResumePoint) -> Checkpoint | None:
    path = files.checkpoint_of(saved.run_id) if saved.run_id else None
    return read_checkpoint(path) if path else None


def recorded_sources(saved: ResumePoint, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Return what a model was trained from. Release 0.1 kept no settings, and the data only in the checkpoint."""
    if checkpoint:
        return checkpoint.sources
    try:
        return dict(json.loads(read_metadata(saved.path)[SOURCES_KEY]))
    except KeyError, TypeError, ValueError:
        return {"network": describe_graph(load_model(saved.path))}


def check_same_parameters(sgd: SgdOptions, saved: ResumePoint, network: Network) -> None:
    """Refuse a model without an id, such as one of CNTK's, that cannot have come from training this network."""
    shapes = [
        sorted(node.size for node in each.nodes if node.op.learnable) for each in (load_model(saved.path), network)
    ]
    if shapes[0] != shapes[1]:
        raise BrainpyError(
            f"'{saved.path}' has other parameters than the config's network, so it is not from this training",
            sgd.span("model_path"),
            f"choose another modelPath; to train that model instead, move it to '{sgd.model_path}.0'",
        )


def check_unchanged(
    sgd: SgdOptions, saved: ResumePoint, before: Mapping[str, Any], now: Mapping[str, Any], network: Network
) -> None:
    """Refuse another network, starting point or data. `before` has the sources of `saved`, and `now` of `network`."""
    loaded = before.get("loaded", now["loaded"])  # Release 0.1 did not record it.
    replaced = [path for path, checksum in network.loaded_models.items() if checksum not in loaded]
    found = {
        "network": list(_network_changes(before["network"], now["network"], network)),
        "loaded model": [Note(f"'{path}' holds other values than the builder loaded then") for path in replaced],
        "data": list(_changes(before.get("data", now["data"]), now["data"])),
    }
    if notes := [note for part in found.values() for note in part]:
        raise BrainpyError(
            f"the {' and the '.join(part for part in found if found[part])} changed since '{saved.path}' was trained",
            sgd.span("model_path"),
            _AFRESH if replaced else f"{_AFRESH}; to start from that model's parameters, use BS.Network.Load",
            _shortened(notes),
        )


def changed_settings(
    sgd: SgdOptions, saved: ResumePoint, before: Mapping[str, str], now: Mapping[str, str]
) -> BrainpyError | None:
    """List the settings that differ from those that `saved` was trained with, as an error to raise or to log."""
    # A model that was trained in parallel is commonly tested by a serial run of the same config.
    both_parallel = all(any(".paralleltrain." in key.lower() for key in each) for each in (before, now))
    old, new = (
        {key: value for key, value in each.items() if both_parallel or ".paralleltrain" not in key.lower()}
        for each in (before, now)
    )
    notes = list(_changes(old, new, lambda value: _NUMBER.sub(lambda number: repr(float(number[0])), value.lower())))
    if saved.finished and saved.run_id and (epochs := max(saved.epoch, saved.run_id.stopped_of)) > sgd.max_epochs:
        notes.insert(0, Note(f"maxEpochs was {epochs} and is now {sgd.max_epochs}"))
    message = f"the settings changed since '{saved.path}' was trained, and no epoch is left to apply them to"
    hint = f"{_AFRESH}; or raise maxEpochs to train on with the new settings"
    return BrainpyError(message, sgd.span("model_path"), hint, _shortened(notes)) if notes else None


def _shortened(notes: list[Note]) -> list[Note]:
    more = len(notes) - MAX_CHANGES_LISTED
    return notes[:MAX_CHANGES_LISTED] + [Note(f"and {more} more")] * (more > 0)


def _network_changes(before: Mapping[str, Any], now: Mapping[str, Any], network: Network) -> Iterator[Note]:
    if before["precision"] != now["precision"]:
        yield Note(f"precision was {before['precision']} and is now {now['precision']}")
    old, new = ({node["name"]: node for node in graph["nodes"]} for graph in (before, now))
    old = _with_new_paths(old, new)
    spans = {node.name: node.span for node in network.nodes}
    for name in (name for name in new if name in old):
        was, is_now = _facts(old[name]), _facts(new[name])
        keys = [key for key in is_now if key in was and was[key] != is_now[key]]
        if keys:
            yield Note(
                f"'{name}': {keys[0]} was {_show(was[keys[0]])} and is now {_show(is_now[keys[0]])}", spans[name]
            )
    yield from (Note(f"'{name}' ({new[name]['operation']}) is new", spans[name]) for name in new if name not in old)
    yield from (Note(f"'{name}' ({old[name]['operation']}) is gone") for name in old if name not in new)
    for group, names in now["groups"].items():
        if names != before["groups"][group]:
            yield Note(f"the {group} nodes were {_show(before['groups'][group])} and are now {_show(names)}")


def _with_new_paths(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Give the old nodes the new names, if the graphs are linked alike and differ only in the paths of inner nodes.

    Such names follow the library's source, which may change between releases. Learnable parameters must keep theirs.
    """

    def is_inner(node: Mapping[str, Any]) -> bool:
        return "." in node["name"] and not node["attributes"].get("learning_rate_multiplier")

    read = {name for node in old.values() for name in node["inputs"]}
    waiting = [(name, name) for name, node in old.items() if name not in read or not is_inner(node)]
    renamed: dict[str, str] = {}
    while waiting:
        was, now = waiting.pop()
        if renamed.get(was) == now:
            continue
        if was in renamed or now not in new or len(old[was]["inputs"]) != len(new[now]["inputs"]):
            return old
        renamed[was] = now
        waiting += zip(old[was]["inputs"], new[now]["inputs"])
    if not len(set(renamed.values())) == len(old) == len(new):
        return old
    return {renamed[name]: node | {"inputs": [renamed[each] for each in node["inputs"]]} for name, node in old.items()}


def _facts(node: Mapping[str, Any]) -> dict[str, Any]:
    first = {"the operation": node["operation"], "the list of inputs": node["inputs"]}
    return first | {key.replace("_", " "): value for key, value in node["attributes"].items() if key != "random_seed"}


def _show(value: Any) -> str:
    return f"({':'.join(map(str, value))})" if isinstance(value, list) else str(value)


def _changes(before: Mapping[str, str], now: Mapping[str, str], normal: Callable[[str], str] = str) -> Iterator[Note]:
    """Compare two tables of text, whose values count as equal if they have the same `normal` form."""
    old, new = ({key.lower(): value for key, value in each.items()} for each in (before, now))
    for folded, key in {key.lower(): key for key in [*before, *now]}.items():
        values = [each.get(folded, "absent") for each in (old, new)]
        if normal(values[0]) != normal(values[1]):
            yield Note(f"{key} was {values[0]} and is now {values[1]}")


def restore(sgd: SgdOptions, fresh: State, saved: ResumePoint, checkpoint: Checkpoint | None) -> tuple[State, History]:
    """Return the state and history to go on with. `fresh` has the model's parameters and a zero learner state."""
    if checkpoint is None:
        if saved.epoch:
            log.warn(f"there is no checkpoint (.ckp) that brainpy wrote for '{saved.path}'; the learner starts afresh")
        return fresh, History(saved.epoch)
    if checkpoint.history.epoch == 0:
        return fresh, checkpoint.history
    if checkpoint.rule != sgd.rule or _layout(checkpoint.learner) != _layout(fresh.learner):
        cause = (
            f"gradUpdateType was {checkpoint.rule}" if checkpoint.rule != sgd.rule else "other parameters were trained"
        )
        log.warn(f"{cause} for '{saved.path}'; the learner starts afresh", sgd.span("grad_update_type"))
        return fresh, checkpoint.history
    return State(fresh.parameters, checkpoint.learner, checkpoint.workers), checkpoint.history


def _layout(learner: Any) -> Any:
    return jax.tree.map(np.shape, learner)
