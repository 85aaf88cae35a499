"""Checking that the data's sequence lengths suit a network, without computing it."""

import numpy as np

from brainpy.compiler import Program
from brainpy.data import Reader
from brainpy.graph.node import Network, Node, reachable

SAMPLES_AT_ONCE = 1 << 14


def check_lengths(network: Network, nodes: list[Node], reader: Reader) -> None:
    """Find sequences that meet across dynamic axes with unequal lengths, as when `BS.Sequences.Last` is forgotten.

    Lengths that depend on computed values, or on statistics that training has yet to gather, are left to the run.
    """
    needed = reachable(nodes)
    lacks_statistics = any(node.op.precomputed and node.value is None for node in needed)
    if len({node.axis for node in needed if node.axis}) < 2 or lacks_statistics or reader.truncation_length:
        return
    program = Program(network, nodes)
    if program.measures:
        return
    for minibatch in reader.minibatches(0, 0, SAMPLES_AT_ONCE):
        lengths = {node.name: minibatch.streams[node.name].lengths for node in program.axes.inputs}
        program.axes.measure(lengths, minibatch.keys, flags_of=lambda axis: np.empty(0))
