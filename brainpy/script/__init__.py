"""BrainScript: its parser, its lazy evaluator, and the library that is written in it."""

from brainpy.script.build import build_from_text, build_network
from brainpy.script.settings import BuildSettings, Seeds
from brainpy.script.simple import build_simple_network

__all__ = ["BuildSettings", "Seeds", "build_from_text", "build_network", "build_simple_network"]
