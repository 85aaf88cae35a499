"""A CPU's convolutions and their gradients against XLA's own."""

from functools import partial

import jax
import numpy as np
import pytest

from brainpy.compiler import program, xla
from brainpy.compiler.convolution import direct, im2col, tile_products, winograd
from brainpy.compiler.passes.channels_last import StoredRectifiedLinear, WinogradConvolution
from brainpy.ops.windows import Window
from tests.compiler.support import Runner, assert_close, build, minibatch, sequences


def errors(
    sizes, kernels, lowers, counts, images, channels, dtype, method=winograd, stride=1, dilation=1, more=1, jit=jax.jit
):
    """The largest error of the result and of both gradients, each relative to its standard deviation."""
    windows = tuple(
        Window(size, k, stride, dilation, lower, count) for size, k, lower, count in zip(sizes, kernels, lowers, counts)
    )
    rng = np.random.default_rng(0)
    shapes = (channels + more, channels, *kernels), (images, *sizes, channels), (images, *counts, channels + more)
    kernel, x, gradient = (rng.normal(size=shape).astype(dtype) for shape in shapes)

    def plain(kernel, x):
        padding = [(window.lower, window.upper) for window in windows]
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, ("NHWC", "OIHW", "NHWC")
        )

    def results(function, kernel, x):
        value, pull_back = jax.vjp(function, kernel, x)
        return value, *pull_back(gradient)

    def convolve(kernel, x):
        return method.convolve(kernel, x, images, windows)

    with jax.enable_x64(True):
        ours = jit(lambda kernel, x: results(convolve, kernel, x))(kernel, x)
        theirs = jax.jit(lambda: results(plain, kernel, x))()
    return [np.abs(a - b).max() / np.std(b) for a, b in zip(*jax.device_get((ours, theirs)))]


@pytest.mark.parametrize(
    ("sizes", "kernels", "lowers", "counts", "images"),
    [
        ((8, 8), (3, 3), (1, 1), (8, 8), 3),
        ((9, 14), (5, 4), (0, 2), (5, 14), 11),
        ((7, 12), (3, 5), (2, -1), (9, 6), 1),
        ((10, 6), (4, 3), (1, 0), (10, 4), 7),
    ],
)
def test_any_padding_and_any_remainder(monkeypatch, sizes, kernels, lowers, counts, images):
    monkeypatch.setattr(winograd, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(winograd, "MIN_CHUNK_TILES", 32)
    assert max(errors(sizes, kernels, lowers, counts, images, 2, np.float64)) < 1e-12


@pytest.mark.parametrize("images", [8, 11], ids=["whole chunks", "overlapping chunks"])
def test_a_gradient_that_overwrites_the_incoming_one(monkeypatch, images):
    monkeypatch.setattr(winograd, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(winograd, "MIN_CHUNK_TILES", 16)
    assert max(errors((8, 7), (3, 3), (1, 1), (8, 7), images, 3, np.float64, more=0)) < 1e-12


@pytest.mark.parametrize(
    ("kernels", "lowers", "counts", "channels", "stride", "dilation"),
    [
        ((3, 2), (1, 0), (5, 4), 5, 2, 1),
        ((1, 1), (0, -1), (3, 3), 2, 3, 1),
        ((2, 3), (2, 1), (9, 7), 1, 1, 2),
        ((9, 10), (2, 0), (3, 1), 2, 2, 1),
    ],
)
def test_patches_with_strides_and_dilation(monkeypatch, kernels, lowers, counts, channels, stride, dilation):
    monkeypatch.setattr(direct, "MIN_CHUNK_PIXELS", 60)
    assert max(errors((9, 10), kernels, lowers, counts, 7, channels, np.float64, direct, stride, dilation)) < 1e-12


@pytest.fixture
def generating(monkeypatch):
    """Compiles as for a core of its own with wide vectors."""
    monkeypatch.setattr(xla, "can_generate", lambda _: True)
    return partial(xla.jit, platform="core", generate_all=True)


@pytest.mark.parametrize("seed", range(6))
def test_generated_products_with_patches_of_any_window(monkeypatch, generating, seed):
    monkeypatch.setattr(im2col, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(im2col, "MIN_CHUNK_PIXELS", 30)
    draw = np.random.default_rng(seed).integers
    sizes, kernels, lowers = (draw(*bounds, 2).tolist() for bounds in ((7, 12), (1, 6), (-1, 3)))
    stride, images, channels = draw(1, 4).item(), draw(1, 8).item(), draw(1, 20).item()
    counts = [(size - 1) // stride + draw(0, 2).item() for size in sizes]
    found = errors(sizes, kernels, lowers, counts, images, channels, np.float64, im2col, stride, jit=generating)
    assert max(found) < 1e-12


@pytest.mark.parametrize(("channels", "images"), [(7, 3), (17, 9), (35, 2)])
def test_winograds_method_with_generated_products(generating, channels, images):
    assert max(errors((9, 12), (3, 3), (1, 1), (9, 12), images, channels, np.float64, jit=generating)) < 1e-12


@pytest.mark.parametrize(
    ("last", "gains"),
    [("DenseLayer {1}", True), ("DenseLayer {30}", False), ("ConvolutionalLayer {30, (1:1)}", False)],
)
def test_a_program_generates_all_products_only_if_winograds_dominate(last, gains):
    network = build(f"x = Input {{(8:8:9)}} ; z = {last} (ConvolutionalLayer {{10, (3:3)}} (x))")
    assert program.Program(network, [network.node("z")], platform="core").gains_by_generating_all == gains
    assert not program.Program(network, [network.node("z")], platform="cpu").gains_by_generating_all


@pytest.mark.parametrize(("least", "stride", "count"), [(8, 1, 10), (12, 1, 7), (12, 2, 5), (64, 2, 3)])
def test_few_maps_are_filled_up_with_the_next_pixels(monkeypatch, least, stride, count):
    monkeypatch.setattr(direct, "MIN_MAPS_OF_FEW_CHANNELS", least)
    assert max(errors((9, 10), (3, 3), (1, 1), (4, count), 2, 3, np.float64, direct, stride)) < 1e-12


@pytest.mark.parametrize("fused_channels", [0, 16])
@pytest.mark.parametrize("sizes", [(16, 20), (4, 76)], ids=["parts of ten tiles", "a prime number of tiles"])
def test_fused_sums_and_the_librarys_products(monkeypatch, sizes, fused_channels):
    for name in ("MAX_FUSED_CHANNELS", "MAX_FUSED_GRADIENT_CHANNELS"):
        monkeypatch.setattr(tile_products, name, fused_channels)
    jax.clear_caches()
    assert max(errors(sizes, (3, 3), (1, 1), sizes, 1, 8, np.float64)) < 1e-12


@pytest.mark.parametrize(("taps", "size", "tile"), [(3, 16, 4), (3, 14, 5), (3, 18, 3), (5, 16, 4), (5, 15, 3)])
def test_rounding_in_single_precision_with_the_tiles_that_suit_a_size(taps, size, tile):
    assert winograd._fastest(taps, size).tile == tile
    assert max(errors((size, size), (taps, taps), (taps // 2,) * 2, (size, size), 4, 32, np.float32)) < 1e-4


def test_a_core_uses_it_where_it_pays():
    network = build("""
        x = Input {(6:5:2)}
        Layer {step} = ConvolutionalLayer {12, (3:3), pad=true, stride=step, activation=Tanh}
        loss = ReduceSum (Sequential (Layer {1} : Layer {1} : Layer {2}) (x))""")
    core, batch = (
        Runner(network, "loss", platform="core"),
        minibatch(x=sequences(np.random.default_rng(0), [1] * 3, 60)),
    )
    assert sum(isinstance(node.op, WinogradConvolution) for node in core.program.nodes) == 1
    assert_close(core.gradients(batch), Runner(network, "loss").gradients(batch))


def test_a_relu_that_feeds_a_convolution_and_a_shortcut():
    network = build("""
        x = Input {(6:5:2)} ; Layer {} = ConvolutionalLayer {3, (3:3), pad=true}
        first = ReLU (Layer {} (x))
        loss = ReduceSum (Tanh (ReLU (first + Layer {} (first))))""")
    stored, plain = Runner(network, "loss"), Runner(network, "loss", platform="tpu")
    batch = minibatch(x=sequences(np.random.default_rng(0), [1] * 3, 60))
    assert sum(isinstance(node.op, StoredRectifiedLinear) for node in stored.program.nodes) == 1
    assert_close(stored.outputs(batch), plain.outputs(batch))
    assert_close(stored.gradients(batch), plain.gradients(batch))


@pytest.mark.parametrize(("bias", "moved"), [("1:1:2", 2), ("7:5:2", 1)], ids=["by channel", "by pixel"])
def test_pooling_goes_before_what_keeps_the_order_in_a_window(monkeypatch, bias, moved):
    network = build(f"""
        x = Input {{(7:5:2)}} ; w = ParameterTensor {{(7:5:2), init='gaussian'}}
        z = ReLU (w .* x + ParameterTensor {{({bias}), init='gaussian'}})
        loss = ReduceSum (Tanh (MaxPoolingLayer {{(3:2), stride=(2:1), pad=true}} (z)))""")
    batch, rewritten = minibatch(x=sequences(np.random.default_rng(0), [2, 1], 70)), Runner(network, "loss")
    monkeypatch.setattr(program, "pool_first", lambda roots: None)
    plain = Runner(network, "loss")
    large = [sum(node.dims == (7, 5, 2) for node in runner.program.nodes) for runner in (plain, rewritten)]
    assert large[0] - large[1] == moved
    assert_close(rewritten.outputs(batch), plain.outputs(batch))
    assert_close(rewritten.gradients(batch), plain.gradients(batch))


def test_a_strided_pointwise_convolution_skips_pixels_though_its_result_is_as_large():
    network = build("""x = Input {(2:2:3)} ; w = ParameterTensor {(1:1:3:2), init='gaussian'}
        z = Convolution (w, x, (1:1:3), mapDims=2, stride=(2:2:3), autoPadding=false, upperPad=(1:1:0))""")
    batch = minibatch(x=sequences(np.random.default_rng(0), [3], 12))
    assert network.node("z").dims == (2, 2, 2)
    assert_close(Runner(network, "z").outputs(batch), Runner(network, "z", platform="tpu").outputs(batch))


@pytest.mark.parametrize("window", ["stride=(2:2), pad=true", "stride=(3:2), pad=true", "stride=(2:3)"])
def test_a_strided_pointwise_convolution_is_a_product_of_some_pixels(window):
    network = build(f"x = Input {{(8:7:3)}} ; loss = ReduceSum (Sin (ConvolutionalLayer {{4, (1:1), {window}}} (x)))")
    batch = minibatch(x=sequences(np.random.default_rng(0), [1, 2], 168))
    ours, plain = Runner(network, "loss"), Runner(network, "loss", platform="tpu")
    assert_close(ours.outputs(batch), plain.outputs(batch))
    assert_close(ours.gradients(batch), plain.gradients(batch))
