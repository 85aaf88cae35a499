"""brainpy beside PyTorch and CNTK 2.7; run `python -m benchmarks --help`."""
