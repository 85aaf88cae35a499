"""Time brainpy beside PyTorch and CNTK 2.7. Results merge by workload, so that any can be run again alone."""

import argparse
import sys
from pathlib import Path

import platformdirs

from benchmarks import report
from benchmarks.commands import Job
from benchmarks.compare import compare
from benchmarks.measure import RunFailed
from benchmarks.workloads import GPU_LENGTHENING, WORKLOADS

BY_NAME = {workload.name: workload for workload in WORKLOADS}


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not any(name in workload.sizes for workload in WORKLOADS):
        raise argparse.ArgumentTypeError(f"no workload has a size '{name}'")
    return name, _count(value)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(BY_NAME)} (default: all; on a CPU, all but the large ones)")
    add("--device", choices=("cpu", "gpu"), default="cpu", help="where both contenders compute (default: cpu)")
    add("--precision", choices=("float", "tf32"), default="float", help="of both contenders' products on a GPU")
    add("--cntk", metavar="COMMAND", help="a Python that has CNTK 2.7 (default: leave CNTK out)")
    add("--data", metavar="DIR", type=Path, help="folder that holds atis/ and ptb/ (default: synthetic data)")
    add("--repeats", metavar="N", type=_count, default=3, help="warm runs of brainpy and of PyTorch (default: 3)")
    add("--cntk-repeats", metavar="N", type=_count, default=1, help="runs of CNTK, which are slow (default: 1)")
    add("--warm-only", action="store_true", help="leave out the cold run, and use what earlier runs compiled")
    add("--random-sizes", metavar="SEED", type=int, help="draw other widths, lengths and minibatch sizes")
    add("--set", metavar="SIZE=N", type=_size, action="append", default=[], help="change a size, such as hiddenDim")
    add("--only", choices=report.NAMES, action="append", help="run this contender and keep the others' stored figures")
    add("--torch-compile", choices=("remembered", "retry", "never"), default="remembered", help="see the README")
    add("--cache", metavar="DIR", type=Path, default=platformdirs.user_cache_path("brainpy-benchmarks"))
    add("--output", metavar="DIR", type=Path, help="folder for the JSON, tables and chart (default: the cache)")
    add("--show", action="store_true", help="print each contender's command in place of running it")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.workloads if name not in BY_NAME]:
        parser.error(f"unknown workload '{unknown[0]}'; choose from {', '.join(BY_NAME)}")
    if options.data and not any((options.data / name).is_dir() for name in ("atis", "ptb")):
        parser.error(f"{options.data} holds neither atis/ nor ptb/")
    if "cntk" in (options.only or []) and not options.cntk:
        parser.error("--only cntk needs --cntk COMMAND")
    if options.cntk and options.device == "gpu":
        parser.error("CNTK is measured on a CPU only")
    if options.precision == "tf32" and options.device == "cpu":
        parser.error("--precision tf32 needs --device gpu")
    return options


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    seed = options.random_sizes
    on_gpu = options.device == "gpu"
    parts = ["results", *(["gpu", options.precision] if on_gpu else []), *([] if seed is None else [f"seed{seed}"])]
    results = (options.output or options.cache) / f"{'-'.join(parts)}.json"
    repeats = {"brainpy": options.repeats, "pytorch": options.repeats, "cntk": options.cntk_repeats}
    failed = []
    for name in options.workloads or [workload.name for workload in WORKLOADS if on_gpu or not workload.large]:
        workload = BY_NAME[name] if seed is None else BY_NAME[name].with_random_sizes(seed)
        workload = workload.lengthened(GPU_LENGTHENING if on_gpu else 1).with_sizes(dict(options.set))
        try:
            data = options.data and options.data.resolve()
            job = Job(workload, data, options.cache.resolve(), options.device, options.precision)
            if options.show:
                job.scratch.mkdir(parents=True, exist_ok=True)
                print(job.brainpy(), job.pytorch(False), *([job.cntk(options.cntk)] if options.cntk else []), sep="\n")
                continue
            contenders = options.only or list(report.NAMES)
            figures = compare(job, contenders, repeats, options.cntk, options.torch_compile, not options.warm_only)
            report.merge(results, name, {"sizes": workload.sizes, "data": job.source, **figures}, on_gpu)
        except RunFailed as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failed.append(name)
    if results.exists() and not options.show:
        print(f"\n{report.write(results)}\nWritten to {results.with_suffix('')}.*")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
