"""Prepare a workload's files and spell out each contender's command."""

import json
import os
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks import datasets, measure, speech_data
from benchmarks.measure import Command
from benchmarks.workloads import Workload

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "benchmarks" / "configs"
BRAINPY = [sys.executable, "-m", "brainpy"]
# Settings that brainpy reads by itself; any other reaches a config as a $variable$.
OPTIONS = ("minibatchSize", "epochSize", "maxEpochs", "modelPath", "reader", "deviceId", "precision")


def _arguments(config: str, settings: dict[str, Any]) -> list[str]:
    return [f"configFile={config}.cntk", *(f"{key}={value}" for key, value in settings.items())]


def config_arguments(config: str, variables: dict[str, Any]) -> list[str]:
    """The arguments for a file in configs/, with those variables that it uses: brainpy objects to the others."""
    text = (CONFIGS / f"{config}.cntk").read_text()
    if "include=Training.cntk" in text:
        text += (CONFIGS / "Training.cntk").read_text()
    return _arguments(config, {key: value for key, value in variables.items() if key in OPTIONS or f"${key}$" in text})


class Job:
    """A workload with its data, and its trained model if it needs one, ready in the cache."""

    def __init__(
        self, workload: Workload, real: Path | None, cache: Path, device: str = "cpu", precision: str = "float"
    ) -> None:
        self.workload = workload
        self.real = real
        self.cache = cache
        self.scratch = cache / "scratch" / workload.name
        self.variables: dict[str, Any] = {**workload.sizes, **self._prepare_data(), "outputDir": str(self.scratch)}
        self.variables |= {"deviceId": device, "precision": precision}
        self.source: str = self.variables.pop("source")
        if workload.task in ("eval", "write", "sentence", "generate"):
            self.variables |= self._prepare_model()

    def _prepare_data(self) -> dict[str, Any]:
        name, sizes = self.workload.data, self.workload.sizes
        size = sizes[datasets.SHAPED_BY[name]] if name in datasets.SHAPED_BY else ""
        found = [corpus for corpus in ("atis", "ptb") if self.real and (self.real / corpus).is_dir()]
        folder = self.cache / "-".join(["data", *found]) / f"{name}{size}"
        if not (folder / "corpus.json").exists():
            # In a process of its own, because a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                write = speech_data.write_corpus if name in speech_data.CORPORA else datasets.write_corpus
                pool.submit(write, name, sizes, self.real, folder).result()
        return {**json.loads((folder / "corpus.json").read_text()), "dataDir": str(folder)}

    def _prepare_model(self) -> dict[str, str]:
        """A file in CNTK's format: the tutorial's own if it is at hand and fits, else one that brainpy exports."""
        workload = self.workload
        published = datasets.flight_queries(self.real)[0] / "slu.forward.backward.cmf"
        widths = [str(value) for key, value in workload.sizes.items() if key.endswith("Dim")]
        if (workload.model, widths) == ("Bidirectional", ["150", "150"]) and published.exists():
            return {"modelPath": str(published), "inputName": "query", "labelName": "slotLabels"}
        folder = self.cache / "models" / "-".join([workload.model, *widths])
        exported = folder / "model.cmf"
        if not exported.exists():
            briefly = {"outputDir": folder, "maxEpochs": 1, "epochSize": 256, "minibatchSize": 256}
            if workload.task == "write":
                briefly["reader"] = f"[file={self.variables['dataDir']}/head.ctf]"
            measure.run(Command(BRAINPY + config_arguments(workload.model, self.variables | briefly), CONFIGS))
            measure.run(Command([*BRAINPY, "export", "model", exported.name], folder))
        return {"modelPath": str(exported), "inputName": "x", "labelName": "y"}

    @property
    def work(self) -> float | None:
        """The work in the timed stretch, for tasks whose log does not count it."""
        sizes = self.workload.sizes
        match self.workload.task:
            case "write":
                return sizes["samples"]
            case "sentence":
                return sizes["calls"]
            case "generate" | "decode":
                return sizes["sequences"] * sizes["length"]
        return None

    def compilation_cache(self, contender: str) -> Path:
        """Where the contender keeps compiled code for this workload. A cold run starts without it."""
        return self.cache / "compiled" / contender / self.workload.name

    def brainpy(self) -> Command:
        workload = self.workload
        environment = {"BRAINPY_CACHE": str(self.compilation_cache("brainpy"))}
        if workload.task in ("sentence", "decode"):  # The Python API leaves the cache to its caller.
            environment["JAX_COMPILATION_CACHE_DIR"] = environment["BRAINPY_CACHE"]
            environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        if workload.task == "sentence":
            return self._script([sys.executable], "benchmarks.sentence", environment)
        if workload.task == "decode":
            return self._script([sys.executable], "benchmarks.decoding", environment)
        if workload.has_rate:
            config = workload.model if workload.task == "train" else workload.task.capitalize()
            return Command(BRAINPY + config_arguments(config, self.variables), CONFIGS, environment)
        folder, corpus = datasets.flight_queries(self.real)
        variables = {"dataDir": folder, "corpus": corpus, "modelDir": self.scratch}
        variables |= {key: self.variables[key] for key in ("deviceId", "precision")}
        variables["maxEpochs"] = workload.sizes["maxEpochs"]
        variables["TrainTagger"] = f"[SGD=[epochSize={workload.sizes['epochSize']}]]"
        if workload.task == "start":
            variables |= {"traceLevel": 1, "command": "TrainTagger"}
        return Command(BRAINPY + _arguments("SLUHandsOn", variables), datasets.SLU, environment)

    def pytorch(self, compiled: bool) -> Command:
        environment = {"TORCHINDUCTOR_CACHE_DIR": str(self.compilation_cache("pytorch"))}
        return self._script(
            [sys.executable], f"benchmarks.peers.torch_{self.workload.peer}", environment, compiled=compiled
        )

    def cntk(self, python: str) -> Command:
        return self._script(shlex.split(python), f"benchmarks.peers.cntk_{self.workload.peer}", {})

    def _script(self, python: list[str], module: str, environment: dict[str, str], **more: Any) -> Command:
        cores = os.process_cpu_count()
        job = {**self.variables, "model": self.workload.model, "task": self.workload.task, "cores": cores, **more}
        return Command([*python, "-m", module, json.dumps(job)], ROOT, environment)
