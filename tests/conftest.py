"""For all tests: quick compilation, the `--quick` sample, the command line in this process, and snapshots of text."""

import gc
import io
import os
from contextlib import redirect_stderr, redirect_stdout
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pytest

QUICK_COMPILATION = "--xla_backend_optimization_level=0"
"""Most tests compile a tiny program and run it once, so this saves time. Setting XLA_FLAGS overrides it."""
QUICK_TESTS_PER_FILE = 2
QUICK_SHARE = 20
"""`--quick` takes one test in so many from a file, if that is more than `QUICK_TESTS_PER_FILE`."""


class Outcome(NamedTuple):
    status: int
    log: str
    """Standard output and standard error together."""


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite the snapshots that differ")
    parser.addoption("--quick", action="store_true", help="run a sample of every file's tests that are not slow")


def pytest_configure(config):
    """Keep compiled programs with pytest's own cache, not in the user's."""
    if hasattr(config, "cache"):
        os.environ.setdefault("BRAINPY_CACHE", str(config.cache.mkdir("brainpy")))
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)


def pytest_collection():
    """Give JAX its device for each core before any test starts it with a single one."""
    from brainpy.runtime.device import start_cpu

    start_cpu()


def pytest_collection_finish():
    """Collect garbage as the command line does: seldom, and not among what imports have made."""
    from brainpy.cli.main import GC_THRESHOLD

    gc.set_threshold(GC_THRESHOLD)
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        chosen = []
        for _, in_file in groupby(items, lambda item: item.path):
            fast = [item for item in in_file if not item.get_closest_marker("slow")]
            count = min(len(fast), max(QUICK_TESTS_PER_FILE, len(fast) // QUICK_SHARE))
            chosen += [fast[index * len(fast) // count] for index in range(count)]
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """`cli(*arguments)` runs brainpy's command line in `tmp_path`, which becomes the working folder."""
    from brainpy.cli.main import run_command_line

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        output = io.StringIO()
        with redirect_stdout(output), redirect_stderr(output):
            status = run_command_line([str(argument) for argument in arguments])
        return Outcome(status, output.getvalue())

    return run


@pytest.fixture
def snapshot(request):
    """`snapshot(name, text)` compares with snapshots/NAME.txt beside the test."""

    def compare(name, text):
        path = Path(request.path).parent / "snapshots" / f"{name}.txt"
        text = text.rstrip("\n") + "\n"
        if request.config.getoption("--update-snapshots"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        assert path.exists(), f"{path} is missing; run pytest with --update-snapshots and read the result"
        assert text == path.read_text(encoding="utf-8")

    return compare
