"""From a graph to pure JAX functions, and from minibatches to the arrays that those take."""

from brainpy.compiler.batch import DeviceBatch
from brainpy.compiler.packing.packer import Packed, Packer, StackedBatch
from brainpy.compiler.partition import ParameterPart, Partition
from brainpy.compiler.program import Program, Result
from brainpy.compiler.repeat import repeat
from brainpy.compiler.sparse import RowGradient, merge_rows
from brainpy.compiler.xla import jit
from brainpy.graph.values import TrainMode

__all__ = [
    "DeviceBatch",
    "Packed",
    "Packer",
    "ParameterPart",
    "Partition",
    "Program",
    "Result",
    "RowGradient",
    "StackedBatch",
    "TrainMode",
    "jit",
    "merge_rows",
    "repeat",
]
