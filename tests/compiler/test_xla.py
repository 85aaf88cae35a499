"""The options that programs are compiled with. XLA checks the names of a GPU's options on a CPU too."""

import os

import pytest

from brainpy.compiler import xla
from brainpy.runtime import device


def test_this_xla_knows_every_option():
    for platform, options in xla.OPTIONS.items():
        assert xla.compiler_options(platform) == options | xla.DETERMINISTIC_OPTIONS.get(platform, {})


@pytest.mark.parametrize(
    ("wide", "flags", "generates"),
    [(True, "", True), (False, "", False), (True, "--xla_cpu_multi_thread_eigen=false", False)],
)
def test_only_a_core_with_wide_vectors_generates_products(monkeypatch, wide, flags, generates):
    monkeypatch.setattr(device, "HAS_WIDE_VECTORS", wide)
    monkeypatch.setenv("XLA_FLAGS", flags)
    device._add_xla_flags(device._backend_options())
    assert (xla.GENERATOR_OPTIONS in os.environ["XLA_FLAGS"]) == generates
    assert xla.can_generate("core") == generates
    assert not xla.can_generate("cpu") and not xla.can_generate("gpu")


def test_an_unknown_option_costs_only_itself(monkeypatch):
    known = xla.compiler_options("gpu")
    monkeypatch.setitem(xla.OPTIONS["gpu"], "xla_gpu_renamed_since", True)
    assert xla.compiler_options("gpu") == known


def test_the_users_flags_win(monkeypatch):
    known = xla.compiler_options("gpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true --xla_gpu_graph_min_graph_size=5")
    assert known.keys() - xla.compiler_options("gpu") == {"xla_gpu_enable_triton_gemm", "xla_gpu_graph_min_graph_size"}


def test_a_gpu_is_deterministic_unless_the_config_says_otherwise():
    assert xla.compiler_options("gpu")["xla_gpu_deterministic_ops"]
    with xla.deterministic(False):
        assert "xla_gpu_deterministic_ops" not in xla.compiler_options("gpu")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "--ours"),
        (" --theirs", "--ours --theirs"),
        ("--ours --theirs", "--ours --theirs"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_our_flags_come_once_and_before_the_users(monkeypatch, given, expected):
    monkeypatch.setenv("XLA_FLAGS", given)
    device._add_xla_flags("--ours")
    assert os.environ["XLA_FLAGS"].strip() == expected
