"""Random bits as a hash of counters.

It fuses with its consumer and takes a few vector instructions, where JAX's Threefry takes over a hundred, in a loop.
"""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np


def hashed(words: jax.Array, parts: Iterable[Any]) -> jax.Array:
    """Mix each part in turn into the 32-bit words, by MurmurHash3's finaliser. The result's high bits are the best."""
    for part in parts:
        words ^= part
        words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
        words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words
