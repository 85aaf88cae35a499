"""Run a workload's contenders in turn and collect their figures."""

import json
import shutil
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks import measure
from benchmarks.commands import Job
from benchmarks.measure import Command, RunFailed

Figures = dict[str, Any]


def _measure(job: Job, contender: str, command: Command, *, cold: bool = False) -> Figures:
    if cold:
        shutil.rmtree(job.compilation_cache(contender), ignore_errors=True)
    shutil.rmtree(job.scratch, ignore_errors=True)
    job.scratch.mkdir(parents=True)
    run = measure.run(command)
    shutil.rmtree(job.scratch)
    if any("running on the CPU" in line for _, line in run.lines):
        raise RunFailed("JAX finds no GPU; install brainpy's extra cuda or cuda13")
    workload = job.workload
    figures: Figures = {"seconds": round(run.seconds, 3), "peak_mb": round(run.peak_bytes / 1e6)}
    if workload.has_rate:
        figures["rate"] = round(run.rate(job.work), 1)
    elif workload.task == "start":
        figures["seconds"] = round(run.first_minibatch_seconds(), 3)
    if criteria := run.criteria():
        figures |= {"last_ce": criteria[-1][0], "last_count": criteria[-1][1]}
    print(f"{workload.name:25}{contender + (' (cold)' if cold else ''):16}{json.dumps(figures)}", flush=True)
    return figures


def _compile_choice(job: Job, retry: bool) -> Figures:
    """Whether torch.compile seems to make this workload faster. It is tried once, as compiling can take minutes."""
    path = job.cache / "torch-compile" / f"{job.workload.name}-{job.variables['deviceId']}.json"
    if not job.workload.has_rate:
        return {"compiled": False}  # these are timed from the start of the process, where compiling only costs
    if retry or not path.exists():
        try:
            cold = _measure(job, "pytorch", job.pytorch(compiled=True), cold=True)
            gain = round(cold["rate"] / _measure(job, "pytorch", job.pytorch(compiled=False))["rate"], 2)
            choice = {"compiled": gain > 1, "compile_gain": gain, "cold": cold if gain > 1 else None}
        except RunFailed as error:
            print(f"torch.compile failed: {error}")
            choice = {"compiled": False, "compile_error": str(error).strip().splitlines()[-1]}
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(choice))
    return json.loads(path.read_text())


def compare(
    job: Job, contenders: Sequence[str], repeats: dict[str, int], cntk: str | None, compiling: str, cold: bool = True
) -> dict[str, Figures]:
    """Each contender's cold run and warm runs. The warm ones alternate, so that drift hits all contenders alike."""
    commands: dict[str, Command] = {}
    results: dict[str, Figures] = {}
    if "pytorch" in contenders:
        choice = {"compiled": False} if compiling == "never" else _compile_choice(job, retry=compiling == "retry")
        results["pytorch"] = {"cold": None, **choice}
        commands["pytorch"] = job.pytorch(choice["compiled"])
        if choice["compiled"]:  # One trial may have been luck, so the eager form takes its turns too.
            results["eager"], commands["eager"] = choice | {"compiled": False, "cold": None}, job.pytorch(False)
    if "brainpy" in contenders:
        commands["brainpy"] = job.brainpy()
        results["brainpy"] = {"cold": _measure(job, "brainpy", commands["brainpy"], cold=True) if cold else None}
    if "cntk" in contenders and cntk and job.workload.in_cntk and job.workload.task != "tutorial":
        commands["cntk"] = job.cntk(cntk)
        results["cntk"] = {"cold": None}

    started = time.strftime("%Y-%m-%d %H:%M:%S")
    for result in results.values():
        result |= {"started": started, "warm": []}
    for turn in range(max(repeats.values())):
        for name, command in commands.items():
            if turn < repeats.get(name, repeats["pytorch"]):
                results[name]["warm"].append(_measure(job, name, command))
    if eager := results.pop("eager", None):
        results["pytorch"] = max(
            eager, results["pytorch"], key=lambda each: median(run["rate"] for run in each["warm"])
        )

    counts = {name: result["warm"][0].get("last_count") for name, result in results.items()}
    if job.workload.has_rate and len(set(counts.values())) > 1:
        raise RunFailed(f"the contenders did not see the same samples: {counts}")
    return results
