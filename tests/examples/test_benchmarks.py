"""The benchmark harness, without its peers."""

import json

import numpy as np
import pytest

from benchmarks import report, speech_data
from benchmarks.__main__ import main
from benchmarks.commands import CONFIGS, config_arguments
from benchmarks.measure import Run
from benchmarks.peers.common import epochs
from benchmarks.workloads import WORKLOADS


def test_peers_close_minibatches_when_full_and_at_the_end_of_an_epoch_or_a_sweep():
    cuts = list(epochs(np.array([3, 2, 9, 1, 1, 4]), size=6, epoch_size=15, count=2))
    assert cuts == [[(0, 2, 5), (2, 3, 9), (3, 4, 1)], [(4, 6, 5), (0, 2, 5), (2, 3, 9)]]


def test_rate_leaves_out_the_first_epoch():
    lines = [
        (at, f"Finished Epoch[ 1 of 3]: [Training] ce = 0.5 * {n}; errs = 1% * {n}")
        for at, n in [(9, 7), (10, 30), (11, 50)]
    ]
    assert Run(12, 0, lines).rate(None) == 40


def test_results_merge_by_workload_and_contender(tmp_path):
    def figures(started, *rates):
        return {"started": started, "cold": None, "warm": [{"rate": r, "seconds": 1, "peak_mb": 1} for r in rates]}

    def merge(**contenders):
        report.merge(path, "mlp", {"sizes": {}, "data": "synthetic", **contenders})
        return report.write(path)

    path = tmp_path / "results.json"
    assert "**2.00x**" in merge(
        brainpy=figures("a", 20, 90, 40), pytorch=figures("a", 10, 10, 40), cntk=figures("a", 1)
    )
    assert "**3.00x**" in merge(brainpy=figures("b", 30))
    assert "<svg" in path.with_suffix(".svg").read_text()
    assert "geometric" not in merge(brainpy=figures("c", 30), sizes={"hiddenDim": 1})


@pytest.mark.parametrize(
    "workload", [w for w in WORKLOADS if w.task == "train" and w.peer != "speech" and not w.large], ids=lambda w: w.name
)
def test_config_builds_at_random_sizes(cli, tmp_path, workload):
    sizes = workload.with_random_sizes(1).sizes
    dense = workload.data in ("frames", "rows", "images")
    dim = 3 * sizes.get("side", 2) ** 2
    (tmp_path / "train.ctf").write_text(f"0 |x {'0 ' * dim if dense else '0:1'} |y 0:1\n")
    variables = {**sizes, "inputDim": dim, "labelDim": dim, "inputFormat": "dense" if dense else "sparse"}
    variables |= {"dataDir": tmp_path, "outputDir": tmp_path}
    outcome = cli("check", f"currentDirectory={CONFIGS}", *config_arguments(workload.model, variables))
    assert outcome.status == 0, outcome.log


@pytest.mark.parametrize("workload", [w for w in WORKLOADS if w.peer == "speech"], ids=lambda w: w.name)
def test_config_of_an_older_reader_builds_on_its_corpus(cli, tmp_path, workload):
    speech_data.write_corpus(workload.data, workload.sizes, None, tmp_path)
    variables = json.loads((tmp_path / "corpus.json").read_text()) | workload.with_random_sizes(1).sizes
    variables |= {"dataDir": tmp_path, "outputDir": tmp_path}
    outcome = cli("check", f"currentDirectory={CONFIGS}", *config_arguments(workload.model, variables))
    assert outcome.status == 0, outcome.log


@pytest.mark.slow
def test_one_workload_from_end_to_end(tmp_path):
    sizes = ["--set", "epochSize=500", "--set", "hiddenDim=8", "--set", "embDim=8"]
    assert main(["tagger70", "--only", "brainpy", "--repeats", "1", "--cache", str(tmp_path), *sizes]) == 0
    entry = json.loads((tmp_path / "results.json").read_text())["workloads"]["tagger70"]
    assert entry["data"] == "synthetic"
    assert abs(entry["brainpy"]["warm"][0]["last_count"] - 500) < 30


def test_on_a_gpu_both_contenders_get_the_device_and_the_precision(tmp_path, capsys):
    assert main(["gru-large", "--device", "gpu", "--precision", "tf32", "--show", "--cache", str(tmp_path)]) == 0
    ours, theirs = capsys.readouterr().out.splitlines()
    assert all(setting in ours for setting in ("deviceId=gpu", "precision=tf32", "epochSize=160000"))
    assert all(setting in theirs for setting in ('"deviceId": "gpu"', '"precision": "tf32"', '"epochSize": 160000'))
