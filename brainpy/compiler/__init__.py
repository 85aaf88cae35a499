"""From a graph to pure JAX functions, and from minibatches to the arrays that those take."""

from brainpy.compiler.batch import Batch
from brainpy.compiler.execution import jit, repeat
from brainpy.compiler.packing import Group, Packed, Packer
from brainpy.compiler.program import Program, Result
from brainpy.compiler.sparse import RowGradient, merge_rows
from brainpy.ops.values import Training

__all__ = [
    "Batch",
    "Group",
    "Packed",
    "Packer",
    "Program",
    "Result",
    "RowGradient",
    "Training",
    "jit",
    "merge_rows",
    "repeat",
]
