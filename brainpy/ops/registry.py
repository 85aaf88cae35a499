"""Every operation by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import dataclass_transform

from brainpy.graph.node import Op

OPERATIONS: dict[str, type[Op]] = {}


@dataclass_transform(frozen_default=True)
def op[OpType: type[Op]](name: str) -> Callable[[OpType], OpType]:
    """Make a subclass of `Op` a frozen dataclass, and register it under CNTK's name."""

    def register(cls: OpType) -> OpType:
        declared = {key for base in cls.__mro__ if base is not Op for key in vars(base)}
        if "lower_minibatch" in declared and not declared & {"reads", "dependence"}:
            raise TypeError(f"{name} sees whole minibatches, so it must declare which samples it reads")
        cls.name = name
        OPERATIONS[name] = dataclass(frozen=True)(cls)
        return cls

    return register
