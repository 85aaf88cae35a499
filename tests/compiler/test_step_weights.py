"""Every form of a loop's product, against NumPy's."""

import numpy as np
import pytest

from brainpy.compiler import few_rows
from brainpy.compiler.loops import weights
from brainpy.compiler.targets import target_for
from brainpy.compiler.xla import jit
from tests.ops.support import assert_close, wave


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("platform", "lanes", "rows_in_lane"),
    [
        ("cpu", 1, 1),
        ("cpu", 3, 3),
        ("cpu", 4, 1),
        ("core", 19, 1),
        ("cpu", few_rows.MAX_LEFT_ROWS + 1, 1),
        ("gpu", 5, 2),
        ("tpu", 5, 1),
    ],
)
def test_the_lanes_in_use_get_their_product(monkeypatch, platform, lanes, rows_in_lane, transposed, wide):
    for module in (few_rows, weights):
        monkeypatch.setattr(module, "HAS_WIDE_VECTORS", wide)
    monkeypatch.setattr(weights, "WIDE_PANEL", 4)
    monkeypatch.setattr(weights, "MIN_SAVED", 1)
    rows, matrix = wave(lanes, rows_in_lane, 7).astype(np.float32), wave(7, 35).astype(np.float32)

    @jit
    def product(rows, stored, used):
        return weights.StepWeights.of(stored, lanes, target_for(platform), transposed).times(rows, used)

    for used in range(1, lanes + 1):
        result = np.asarray(product(rows, matrix.T if transposed else matrix, used))
        assert result.shape == (lanes * rows_in_lane, 35) and np.isfinite(result).all()
        assert_close(result[: used * rows_in_lane], rows[:used].reshape(-1, 7) @ matrix, 1e-5)
