"""Results as JSON, Markdown tables and a chart."""

import json
import os
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.workloads import WORKLOADS, Workload

NAMES = {"brainpy": "brainpy", "pytorch": "PyTorch", "cntk": "CNTK 2.7"}
PEERS = ("pytorch", "cntk")
Entry = dict[str, Any]  # a workload's sizes, data and each contender's figures


def _machine(on_gpu: bool) -> str:
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    processor = models[0].split(":")[1].strip() if models else platform.processor()
    versions = [f"{d.name} {d.version}" for name in ("jax", "torch") for d in metadata.distributions(name=name)]
    if on_gpu and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
        processor += f" and one {subprocess.run(query, capture_output=True, text=True).stdout.strip()}"
    return ", ".join([f"{os.cpu_count()} cores of {processor}", f"Python {platform.python_version()}", *versions])


def merge(path: Path, name: str, entry: Entry, on_gpu: bool = False) -> None:
    """Store a workload's figures. Contenders that did not run keep theirs, if sizes and data are the same."""
    stored = json.loads(path.read_text()) if path.exists() else {"workloads": {}}
    old = stored["workloads"].get(name, {})
    comparable = all(old.get(key) == entry[key] for key in ("sizes", "data"))
    stored["workloads"][name] = old | entry if comparable else entry
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": _machine(on_gpu), "workloads": stored["workloads"]}, indent=1) + "\n")


def ratio(entry: Entry, peer: str) -> float | None:
    """How many times faster brainpy is: the median over alternating runs, or else the ratio of the medians."""
    if "brainpy" not in entry or peer not in entry:
        return None
    ours, theirs = ([run.get("rate", 1 / run["seconds"]) for run in entry[name]["warm"]] for name in ("brainpy", peer))
    if entry["brainpy"]["started"] == entry[peer]["started"]:
        return median(a / b for a, b in zip(ours, theirs))
    return median(ours) / median(theirs)


def _ratio_to_faster_peer(entry: Entry) -> float | None:
    return min(filter(None, (ratio(entry, peer) for peer in PEERS)), default=None)


def _cell(entry: Entry, contender: str, key: str, spec: str) -> str:
    return format(median(run[key] for run in entry[contender]["warm"]), spec) if contender in entry else "–"


def _seconds(entry: Entry, contender: str) -> str:
    cold = entry.get(contender, {}).get("cold")
    return _cell(entry, contender, "seconds", ".1f") + (f" ({cold['seconds']:.1f})" if cold else "")


def _times(value: float | None) -> str:
    return f"{value:.2f}x" if value else "–"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows])


def markdown(machine: str, entries: list[tuple[Workload, Entry]]) -> str:
    rated = [(workload, entry) for workload, entry in entries if workload.has_rate]
    rates = [
        [
            workload.title + (" †" if entry.get("pytorch", {}).get("compiled") else ""),
            entry["data"],
            workload.unit,
            *(_cell(entry, name, "rate", ",.0f") for name in NAMES),
            *(_times(ratio(entry, peer)) for peer in PEERS),
        ]
        for workload, entry in rated
    ]
    costs = [
        [
            w.title,
            *(_seconds(entry, name) for name in NAMES),
            *(_cell(entry, name, "peak_mb", ",.0f") for name in NAMES),
        ]
        for w, entry in entries
    ]
    parts = [
        f"# Benchmark results\n\nMeasured on {machine}.\n",
        "## Steady rate, per second\n",
        _table(["Workload", "Data", "Unit", *NAMES.values(), *(f"Against {NAMES[peer]}" for peer in PEERS)], rates),
    ]
    if any(row[0].endswith("†") for row in rates):
        parts.append("† PyTorch is faster with `torch.compile`, and uses it.\n")
    if ratios := [value for _, entry in rated if (value := _ratio_to_faster_peer(entry))]:
        parts.append(
            f"Against the faster peer of each of {len(ratios)} workloads, the geometric mean is "
            f"**{_times(geometric_mean(ratios))}** and the lowest ratio is {_times(min(ratios))}.\n"
        )
    parts += [
        "## Whole process\n\nSeconds with a warm compilation cache (cold in brackets), and peak resident memory.\n",
        _table(["Workload", *(f"{name} {unit}" for unit in ("s", "MB") for name in NAMES.values())], costs),
    ]
    return "\n".join(parts)


def chart(entries: list[tuple[Workload, Entry]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.36 * len(entries)), layout="constrained")
    axes = figure.add_subplot()
    for peer, offset, colour in zip(PEERS, (-0.2, 0.2), ("#0072b2", "#e69f00")):
        found = {row + offset: value for row, (_, entry) in enumerate(entries) if (value := ratio(entry, peer))}
        if found:  # bars grow from 1, to the left where brainpy is slower
            bars = axes.barh(list(found), [v - 1 for v in found.values()], 0.38, 1, color=colour, label=NAMES[peer])
            axes.bar_label(bars, [f"{value:.1f}x" for value in found.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(entries)), [workload.title.replace("`", "") for workload, _ in entries])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.margins(x=0.1, y=0.02)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(title="brainpy's speed relative to", loc="outside upper right", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "brainpy", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def write(path: Path) -> str:
    """Write the tables and the chart beside the JSON file, and return the tables."""
    stored = json.loads(path.read_text())
    entries = [(w, stored["workloads"][w.name]) for w in WORKLOADS if w.name in stored["workloads"]]
    text = markdown(stored["machine"], entries)
    picture = ""
    if any(_ratio_to_faster_peer(entry) for _, entry in entries):
        chart(entries, path.with_suffix(".svg"))
        picture = f"\n![brainpy's speed relative to each peer]({path.stem}.svg)\n"
    path.with_suffix(".md").write_text(text + picture, encoding="utf-8")
    return text
