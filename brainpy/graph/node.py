"""The graph as plain data: nodes, what their operations tell the passes, and the network that holds them.

`Node` and `Op` refer to each other, so they are defined together. The operations themselves are in `brainpy.ops`.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeGuard

import numpy as np

from brainpy.errors import BrainpyError, Note, Span, suggest

if TYPE_CHECKING:
    from brainpy.config import Value
    from brainpy.data.preprocessing import Preprocessing

Shape = tuple[int, ...]
"""A sample's dimensions in CNTK's order, the first varying fastest. Arrays hold them reversed."""

INFERRED = 0
"""A dimension that a consumer has yet to supply."""

DEFAULT_AXIS = "*"
"""The dynamic axis of inputs that name none."""

GROUPS = ("criterion", "evaluation", "feature", "label", "output")

DTYPES: dict[str, np.dtype] = {"float": np.dtype(np.float32), "double": np.dtype(np.float64)}
"""A network's precisions, by CNTK's names."""


@dataclass(eq=False, repr=False)
class Node:
    """One application of an operation. Nodes compare by identity, and may form cycles through delays."""

    op: Op
    inputs: list[Node] = field(default_factory=list)
    name: str = ""
    span: Span | None = None
    """The user's expression that made it; for a node made inside the library, the user's call."""
    shape: Shape | None = None
    """None until inferred."""
    axis: str | None = None
    """The dynamic axis: `DEFAULT_AXIS`, or the name of the `DynamicAxis` or `Where` node that makes it."""
    value: np.ndarray | None = None
    """What a model file stores for it (a parameter or a precomputed statistic), shaped `array_shape`."""
    tags: tuple[str, ...] = ()
    """The groups it joins in any network that takes it in."""
    notes: tuple[Note, ...] = ()
    """What an error about its shape adds to `span`, such as the macro calls that led there."""

    @property
    def dims(self) -> Shape:
        """The shape, once it is known."""
        assert self.shape is not None, f"the shape of {self} has not been inferred"
        return self.shape

    @property
    def size(self) -> int:
        """The number of elements in a sample."""
        return math.prod(self.dims)

    @property
    def array_shape(self) -> tuple[int, ...]:
        return self.dims[::-1]

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.name!r}>"


class Dependence(Flag):
    """Which samples an operation reads to compute one. Members combine: CTC's loss is `SEQUENCE | BATCH`."""

    SAMPLE = 0
    """Only the same step of the same sequence."""
    PAST = auto()
    """Earlier steps of its sequence."""
    SEQUENCE = auto()
    """Any step of its sequence."""
    BATCH = auto()
    """Whichever other samples share its minibatch."""


@dataclass(frozen=True)
class Product:
    """An operation as a matrix product: samples of input 1, in rows of `inner` elements, times input 0."""

    inner: int
    transposed: bool = False
    """Input 0's array is `[outer, inner]`, not `[inner, outer]`."""

    def matrix(self, weights: Any) -> Any:
        """Arrange input 0's array as `[inner, outer]`."""
        return weights.reshape(-1, self.inner).T if self.transposed else weights.reshape(self.inner, -1)


@dataclass(frozen=True)
class Op:
    """An operation; the fields of a subclass are its attributes.

    A subclass gives a shape rule and one way to compute: `lower`, `lower_minibatch` or `expand`. It names the
    parameters of these methods after its inputs; `**_` is what lets a type checker accept that.
    """

    name: ClassVar[str]
    """CNTK's name for it, as in `new ComputationNode {operation = ...}` and model files."""
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The fewest and the most inputs."""
    reads: ClassVar[Dependence] = Dependence.SAMPLE
    """What `dependence` returns. An operation with `lower_minibatch` must set this or override that."""
    sequence_inputs: ClassVar[tuple[int, ...]] = ()
    """Inputs that must have a dynamic axis."""
    axis_inputs: ClassVar[tuple[int, ...] | None] = None
    """It lies on the first dynamic axis among these inputs. None stands for all, and () leaves it without an axis."""
    sums_minibatch: ClassVar[bool] = False
    """`lower` gives one sample's share, and the value is their sum, with no dynamic axis."""
    spans_workers: ClassVar[bool] = False
    """`lower_minibatch` reads other samples through `over_workers`, so a minibatch may be split among devices."""
    layout_inputs: ClassVar[tuple[int, ...]] = ()
    """Inputs of which only the sequence lengths matter, not the values."""
    one_hot_inputs: ClassVar[tuple[int, ...]] = ()
    """Inputs for which `lower` takes a `OneHot` as well as an array."""
    state_inputs: ClassVar[tuple[int, ...]] = ()
    """Inputs that are parameters which the operation itself updates in training."""
    pads_sequences: ClassVar[bool] = False
    """`lower_minibatch` calls `Layout.padded`."""
    mixes_axes: ClassVar[bool] = False
    """`lower_minibatch` takes each input in its own layout, so their sequences may differ in length."""
    selects_steps: ClassVar[bool] = False
    """It makes a dynamic axis, named after the node, of the steps that input 0 flags."""
    is_arithmetic: ClassVar[bool] = False
    """`lower` uses only Python's operators, so it takes numbers, NumPy arrays and JAX arrays alike."""
    keeps_constant: ClassVar[bool] = False
    """If all elements of input 0 are one number, so are all of its own."""
    precomputed: ClassVar[bool] = False
    """Its value is a statistic of the training data, found before the first epoch and then stored."""
    has_perplexity: ClassVar[bool] = False
    """It is a cross-entropy, so that the exponential of its average means something."""
    is_one_hot: ClassVar[bool] = False
    """Its value names a class, and says nothing of how likely that is."""
    is_input: ClassVar[bool] = False
    """A reader supplies its value."""
    prints: ClassVar[bool] = False
    """It writes to the log, so each minibatch must pass through it whole, once and in order."""
    nan_cause: ClassVar[str] = ""
    """What, other than an overflow, makes it NaN although its inputs are finite."""

    @property
    def delay(self) -> int:
        """How many steps back it reads input 0; negative for ahead. Only delays may close a cycle."""
        return 0

    @property
    def stated_shape(self) -> Shape | None:
        """A delay's shape if its attributes give all of it, which starts inference round a loop."""
        return None

    @property
    def initial_value(self) -> float | None:
        """What a delay with one input gives beyond the ends of a sequence."""
        return None

    @property
    def carries_state(self) -> bool:
        """Whether the compiler carries what it needs of the past from one segment of a sequence into the next."""
        return self.delay > 0

    @property
    def max_steps(self) -> int | None:
        """The length beyond which the host refuses a sequence on its axis."""
        return None

    @property
    def keeps_zero(self) -> bool:
        """Whether its value is all zeros if any input is."""
        return False

    @property
    def learnable(self) -> bool:
        return False

    def dependence(self, node: Node, training: bool) -> Dependence:
        """Tell which samples it reads. Ask `graph.analysis`, which also looks into expansions."""
        if not any(source.axis for source in node.inputs):
            return Dependence.SAMPLE
        return self.reads | Dependence.BATCH if self.sums_minibatch else self.reads

    def word_classes(self, node: Node) -> tuple[int, int] | None:
        """If input 0 names words and their classes, return how many of each it can score."""
        return None

    def check_operands(self, node: Node) -> None:
        """Before training, refuse operands that fit by shape but are surely a mistake."""

    def multiplications(self, node: Node) -> int:
        """Estimate the multiplications for one sample."""
        product = self.product(node)
        return (product.inner if product else 1) * node.size

    def may_overflow(self, node: Node) -> bool:
        """Tell whether moderate inputs can give a value or a slope that is not finite. See `compiler.lowering`."""
        return False

    def frozen(self) -> Op | None:
        """Return a version that training leaves unchanged, or None if training never changes this kind."""
        return None

    def thawed(self) -> Op:
        """Undo `frozen`."""
        return self

    def check_as_written(self, node: Node) -> None:
        """Refuse attributes that a user wrote and that would be ignored. The node's shape is known."""

    def unregularized_inputs(self, exempt_normalization: bool) -> tuple[int, ...]:
        """List the inputs that L1 and L2 penalties spare, given SGD's `disableRegInBatchNormalization`."""
        return ()

    def infer(self, node: Node) -> Shape | None:
        """Return the node's shape, or None while its inputs' shapes do not tell. May fill in inputs' inferred sizes.

        Runs again and again until nothing changes. Raises `BrainpyError` for operands that cannot fit.
        Most operations keep this method and override the two that it calls.
        """
        self.supply_sizes(*node.inputs)
        if all(is_known(source.shape) for source in node.inputs):
            return self.output_shape(*(source.dims for source in node.inputs))
        return None

    def supply_sizes(self, *inputs: Any, **_: Any) -> None:
        """Give parameters among the inputs the sizes that they leave to be inferred."""

    def output_shape(self, *shapes: Any, **_: Any) -> Shape:
        return shapes[0]

    def guess(self, node: Node) -> Shape | None:
        """Guess the shape while an input's is unknown, to get started on a loop whose delays state none."""
        return None

    def axis_of(self, node: Node) -> str | None:
        """Name the dynamic axis that the node lies on."""
        sources = node.inputs if self.axis_inputs is None else [node.inputs[index] for index in self.axis_inputs]
        return None if self.sums_minibatch else next((source.axis for source in sources if source.axis), None)

    def product(self, node: Node) -> Product | None:
        """Describe the node as a matrix product, if it is one. The compiler has faster ways for those."""
        return None

    def lower(self, node: Node, *inputs: Any, **_: Any) -> Any:
        """Compute one sample from one sample of each input, as JAX arrays shaped `Node.array_shape`."""
        raise NotImplementedError

    def lower_minibatch(self, node: Node, scope: Any, *inputs: Any, **_: Any) -> Any:
        """Compute `[rows, *array_shape]` at once, from a `LoweringContext` and a `NodeValue` for each input."""
        raise NotImplementedError

    def expand(self, node: Node) -> Node | None:
        """Build an equivalent subgraph, with a new root, of simpler operations over the inferred `node.inputs`."""
        return None


@dataclass(eq=False)
class Network:
    """Nodes with names that are unique whatever their letter case, and the groups that give them roles."""

    nodes: list[Node]
    groups: dict[str, list[Node]] = field(default_factory=lambda: {group: [] for group in GROUPS})
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float32))
    span: Span | None = None
    preprocessing: Preprocessing | None = None
    """What its reader fitted on the training data."""
    loaded_models: dict[str, int] = field(default_factory=dict)
    """The `checksum` of each model that its builder loaded, by path. Model files do not store it."""

    def vocabulary(self, node: Node) -> list[str] | None:
        """Return the word or class for each index of an input, if its reader named them."""
        return self.preprocessing.vocabularies.get(node.name) if self.preprocessing and node.op.is_input else None

    def find(self, name: str) -> Node | None:
        folded = name.lower()
        return next((node for node in self.nodes if node.name.lower() == folded), None)

    def node(self, name: str, span: Span | None = None) -> Node:
        """Find the node that the user named at `span`."""
        if found := self.find(name):
            return found
        names = [node.name for node in self.nodes]
        plain = [other for other in names if other.isidentifier()]
        hint = suggest(name, plain if name.isidentifier() and plain else names)
        raise BrainpyError(f"the network has no node '{name}'", span, hint)

    def named(self, names: Iterable[Value]) -> list[Node]:
        """Find the nodes that a config lists, each once."""
        return list(dict.fromkeys(self.node(name.text, name.span) for name in names))

    def outputs(self, span: Span | None, key: str) -> list[Node]:
        """Return the output nodes, which it must have. `key` is how the user would name others."""
        if not self.groups["output"]:
            names = ", ".join(node.name for node in self.nodes if node.name.isidentifier() and node.inputs)
            hint = f"add outputNodes = (...) to it, or choose with {key}" + (f" from: {names}" if names else "")
            raise BrainpyError("the network has no output nodes", span, hint)
        return list(dict.fromkeys(self.groups["output"]))

    def values(self) -> dict[str, np.ndarray]:
        """Return every stored array, learnable or not, by node name."""
        return {node.name: node.value for node in self.nodes if node.value is not None}

    def checksum(self) -> int:
        """Add up the CRCs of the stored arrays, so that the order of the nodes does not matter."""
        return sum(zlib.crc32(np.ascontiguousarray(value).data) for value in self.values().values()) % 2**32


def precision_name(dtype: np.dtype) -> Literal["float", "double"]:
    return "double" if dtype == np.float64 else "float"


def is_known(shape: Shape | None) -> TypeGuard[Shape]:
    return shape is not None and INFERRED not in shape


def show_shape(shape: Shape) -> str:
    return "[" + " x ".join(str(size) if size != INFERRED else "?" for size in shape) + "]"


def reachable(roots: Iterable[Node], inputs_of: Callable[[Node], Sequence[Node]] = lambda n: n.inputs) -> list[Node]:
    """List the roots and all below them, depth first and left to right, each after its inputs but for cycles."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(inputs_of(node)))
    return order


def consumers(nodes: Iterable[Node]) -> defaultdict[Node, list[Node]]:
    """Map each node to those of `nodes` that read it, once for each link."""
    found = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            found[source].append(node)
    return found


def use_counts(roots: Sequence[Node]) -> Counter[Node]:
    """Count the links to each node under the roots. Being a root counts as one."""
    return Counter(roots) + Counter(source for node in reachable(roots) for source in node.inputs)


def dependents(sources: Iterable[Node], nodes: Sequence[Node]) -> list[Node]:
    """List those of `nodes` that are among the sources or depend on one."""
    above = set(reachable(sources, consumers(nodes).__getitem__))
    return [node for node in nodes if node in above]


def parameter_count(nodes: Iterable[Node]) -> int:
    """Count the learnable elements."""
    return sum(node.size for node in nodes if node.op.learnable)


def state_nodes(nodes: Iterable[Node]) -> set[Node]:
    """Find the parameters that these nodes update themselves in training, such as running statistics."""
    return {source for node in nodes for index, source in enumerate(node.inputs) if index in node.op.state_inputs}
