"""What every action has: a check, an execution, and the networks that both work on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from brainpy.config import Block
from brainpy.errors import Span
from brainpy.files import note_input, same_file
from brainpy.graph.node import DEFAULT_AXIS, Network, Node, reachable
from brainpy.runtime.settings import RunSettings

if TYPE_CHECKING:
    from brainpy.data import Reader
    from brainpy.frontends import Seeds
    from brainpy.metrics.confusion import ConfusionMatrix


@dataclass
class CommandResult:
    """What one command produced."""

    command: str = ""
    action: str = ""
    """The runner fills in both, as the config spells them."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The final value of each criterion and evaluation node."""
    counts: dict[str, int] = field(default_factory=dict)
    """The number of samples behind each metric."""
    epochs: list[dict[str, Any]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    confusion_matrix: "ConfusionMatrix | None" = None  # noqa: UP037  (`inspect.signature` would not find it)


class Networks(ABC):
    """Gives commands their networks. The runner has one implementation for checks, and one for execution."""

    @abstractmethod
    def build(self, block: Block, reader: Reader | None = None) -> Network:
        """Build the network of the builder in scope, with what `reader` fits. In a check, values may be missing."""

    @abstractmethod
    def outline(self, block: Block) -> Network:
        """Return the network of the builder in scope, or else the model, using up no seeds and drawing no values."""

    @abstractmethod
    def load(self, path: Path, span: Span | None = None, exact_sizes: bool = False) -> Network:
        """Load a model. In a check, an earlier command's `stand_in` takes the place of a model that it will write.

        With `exact_sizes`, the check waits for the file if that has inner sizes that are only estimates.
        """

    @abstractmethod
    def for_inference(self, block: Block, reader: Reader | None = None) -> Network:
        """Build the network of the builder in scope, or else load the model at `modelPath`."""

    @abstractmethod
    def seed_counter(self) -> Seeds:
        """Return the counter to draw from for parameters that no builder makes."""

    def writer(self, path: Path) -> Action | None:
        """Return the last command that comes before this one, has not run yet, and writes `path`."""
        return None

    def will_be_written(self, path: Path) -> bool:
        return self.writer(path) is not None


class Action:
    """One command of a config. Constructing it reads all its options, and touches no file."""

    trains: ClassVar[bool] = False
    """Whether all workers run it, and the network of its check stands in for the models that it writes."""
    writes_reports: ClassVar[bool] = False
    """Whether its files are for people, so that none can be meant as the input of another command."""
    edits_models: ClassVar[bool] = False
    """Whether it writes models with `formats.edited.save_edited`, and so may replace those of an earlier run."""
    estimates_sizes: ClassVar[bool] = False
    """Whether inner sizes of its `stand_in` may differ from the model's, so that later checks must be repeated."""

    def __init__(self, block: Block, run: RunSettings) -> None:
        self.block = block
        self.run = run
        self.outputs: dict[Path, Span | None] = {}
        """The files that it writes, and where each is named; complete after `check`. The runner checks them."""
        self.later: Sequence[Action] = ()
        """The commands after this one."""

    def check(self, networks: Networks) -> Network | None:
        """Validate the network and the data, changing nothing, and return the network."""
        return None

    def writes(self, path: Path) -> bool:
        """Tell whether running this makes or replaces the file at `path`."""
        return any(same_file(path, output) for output in self.outputs)

    def stand_in(self, path: Path, checked: Network | None) -> Network | None:
        """Return the network of a model that it will write, for later checks. `checked` is what `check` returned."""
        return checked if self.trains else None

    def execute(self, networks: Networks) -> CommandResult:
        raise NotImplementedError

    def bind_inputs(
        self, reader: Reader, nodes: Iterable[Node], *, computed: Iterable[Node] = (), only_these: bool = False
    ) -> None:
        """Open the reader for these input nodes, and check its data against them and what is `computed` from them."""
        from brainpy.data import ClassCounts, InputSpec
        from brainpy.graph.analysis import step_limits
        from brainpy.ops.leaves import SparseInputValue

        for path in reader.files:
            note_input(path, reader.span)
        limits = step_limits(computed := reachable(computed))
        class_counts = {
            node.inputs[0]: ClassCounts(*found, node.span) for node in computed if (found := node.op.word_classes(node))
        }
        inputs = [
            InputSpec(
                node.name,
                node.size,
                isinstance(node.op, SparseInputValue),
                node.axis or DEFAULT_AXIS,
                node.span,
                limits.get(node.axis),
                class_counts.get(node),
            )
            for node in dict.fromkeys(nodes)
        ]
        reader.bind(inputs, only_these=only_these)
        if self.run.thorough:
            reader.validate()
