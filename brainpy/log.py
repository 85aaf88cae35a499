"""The run's log: CNTK's plain lines and our warnings, through the standard `brainpy` logger."""

import logging

from brainpy.errors import BrainpyError, Span

logger = logging.getLogger("brainpy")


def info(line: str) -> None:
    logger.info("%s", line)


def warn(message: str, span: Span | None = None, hint: str | None = None) -> None:
    logger.warning("%s", BrainpyError(message, span, hint).render("warning"))
