"""Where a script counts as running away. Each limit is far above real use and is reached within seconds."""

MOST_STEPS = 2_000_000
MOST_DEPTH = 100_000
MOST_ELEMENTS = 1_000_000
MOST_CHARACTERS = 1_000_000
MOST_NODES = 100_000
MOST_TOKENS = 500_000
MOST_BRACKETS = 500
MOST_INCLUDES = 1_000
LONGEST_NAME = 1_000
"""Longer node names are cut and given a checksum, so that deep recursion needs linear memory."""
