"""What brainpy takes from the machine: its cores, the grammars' files and a folder for caches."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from lark import Lark


def available_cores() -> int:
    """Count the cores that this process may run on."""
    return os.process_cpu_count() or 1


def grammar_text(name: str) -> str:
    """Read a Lark grammar: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    folder = package / "grammar" if (package / "grammar").is_dir() else package.parent / "grammar"
    return (folder / f"{name}.lark").read_text(encoding="utf-8")


def lalr_parser(name: str, **options: Any) -> Lark:
    """Make a grammar's parser. Its tables are kept between processes."""
    folder = cache_folder("grammars")
    return Lark(grammar_text(name), parser="lalr", cache=str(folder / f"{name}.cache") if folder else False, **options)


def cache_folder(name: str) -> Path | None:
    """Make a folder under `$BRAINPY_CACHE` or the user's cache folder, or return None where none can be written."""
    folder = Path(os.environ.get("BRAINPY_CACHE") or platformdirs.user_cache_dir("brainpy")) / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
