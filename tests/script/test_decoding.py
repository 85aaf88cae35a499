"""Greedy and beam-search decoding of a saved model, against a plain search in NumPy."""

import numpy as np
import pytest

import brainpy

WORDS = 5
TRANSLATOR = """
sourceAxis = DynamicAxis ()
inputSequence = Input {3, dynamicAxis = sourceAxis}
labelSequence = Input {5}
Weights (dims) = ParameterTensor {dims, init = 'normal'}
E = Weights (4 : 3) ; W = Weights (4 : 5) ; R = Weights (4 : 4) ; U = Weights (5 : 4)

context = BS.Sequences.BroadcastSequenceAs (labelSequence, E * BS.Sequences.Last (inputSequence))
beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1 : 1))
decoderHistoryHook = Pass (labelSequence)
decoderHistoryFromOutput = Pass (Hardmax (z))
h = Tanh (ReshapeDimension (context, 1, 0 : 1) + W * PastValue (0, decoderHistoryHook, defaultHiddenActivation = 0)
          + R * PastValue (0, h * beamSearchReorderHook, defaultHiddenActivation = 0))
z = U * h
"""


def search(p, source, steps, depth):
    beam = [(0.0, [], np.zeros(4))]
    for _ in range(steps):
        longer = []
        for score, words, h in beam:
            h = np.tanh(source[-1] @ p["E"] + (p["W"][words[-1]] if words else 0) + h @ p["R"])
            z = h @ p["U"]
            longer += [(score + z[word] - np.logaddexp.reduce(z), [*words, word], h) for word in range(WORDS)]
        beam = sorted(longer, key=lambda hypothesis: -hypothesis[0])[:depth]
    return beam[0][1]


@pytest.mark.parametrize(
    ("decoder", "depth"),
    [("GreedySequenceDecoderFrom (%s)", 1)] + [(f"BeamSearchSequenceDecoderFrom (%s, {d})", d) for d in (1, 3, 7)],
)
def test_decoder_finds_the_words_of_a_plain_search(decoder, depth, sequences, tmp_path):
    trained, path = brainpy.build(TRANSLATOR), tmp_path / "translator.model"
    trained.save(path)
    model = brainpy.build("(BS.Seq2Seq." + decoder % f"BS.Network.Load ('{path}')" + ")")
    lengths = (8, 6, 1)
    labels = [np.zeros((length, WORDS), np.float32) for length in lengths]
    decoded = model.eval({"inputSequence": sequences, "labelSequence": labels}, "network.decodeOut")
    expected = [search(trained.parameters, source, length, depth) for source, length in zip(sequences, lengths)]
    for one_hot, words in zip(decoded, expected, strict=True):
        np.testing.assert_array_equal(one_hot.reshape(-1, WORDS), np.eye(WORDS)[words])
    greedy = [search(trained.parameters, source, length, 1) for source, length in zip(sequences, lengths)]
    assert (expected == greedy) == (depth == 1), "the example must tell the two searches apart"
