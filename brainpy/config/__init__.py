"""CNTK's config language: the command line, blocks, `$variables$`, and typed option records."""

from brainpy.config.arguments import load_config
from brainpy.config.block import Block, TopLevel
from brainpy.config.records import IGNORED_KEYS, RECORDS, Option, Options, ignored_keys, option, options
from brainpy.config.resolved import resolved_config
from brainpy.config.schedule import Schedule
from brainpy.config.value import Value

__all__ = [
    "IGNORED_KEYS",
    "RECORDS",
    "Block",
    "Option",
    "Options",
    "Schedule",
    "TopLevel",
    "Value",
    "ignored_keys",
    "load_config",
    "option",
    "options",
    "resolved_config",
]
