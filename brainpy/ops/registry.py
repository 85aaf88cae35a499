"""Every operation by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from brainpy.graph.op import Op

OpType = TypeVar("OpType", bound=type[Op])

OPERATIONS: dict[str, type[Op]] = {}


@dataclass_transform(frozen_default=True)
def op(name: str) -> Callable[[OpType], OpType]:
    """Make a subclass of `Op` a frozen dataclass, and register it under CNTK's name."""

    def register(cls: OpType) -> OpType:
        cls.name = name
        OPERATIONS[name] = dataclass(frozen=True)(cls)
        return cls

    return register
