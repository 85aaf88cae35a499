"""Readers: from data files to minibatches in CNTK's order. NumPy only.

A `DataSource` (one per file format) indexes a file and fetches sequences by number. `order` and `timeline` say which
sequences make an epoch, `batching` cuts them into minibatches, and `Reader` ties these together.
"""

from brainpy.data.minibatch import BpttSegments, Minibatch, packed_size, shard
from brainpy.data.ragged import SparseRows, Stream
from brainpy.data.reader import InputSpec, Reader
from brainpy.data.registry import open_reader
from brainpy.data.source import ClassCounts
from brainpy.data.threads import prefetch
from brainpy.data.vocabulary import Vocabulary

__all__ = [
    "BpttSegments",
    "ClassCounts",
    "InputSpec",
    "Minibatch",
    "Reader",
    "SparseRows",
    "Stream",
    "Vocabulary",
    "open_reader",
    "packed_size",
    "prefetch",
    "shard",
]
