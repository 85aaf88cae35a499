"""Decoding with carried state, against the whole network run again on what was decoded."""

from itertools import product

import jax
import numpy as np
import pytest

import brainpy
from brainpy.compiler import few_rows
from brainpy.runtime.decoding import cache, decoder, sampling, weights
from tests.decoding.support import (
    END,
    LANGUAGE_MODEL,
    NETWORKS,
    SOURCES,
    START,
    WORDS,
    build,
    log_chances,
    losses,
    start_of,
)


def generate(kind, sources, **settings):
    return build(NETWORKS[kind]).generate(brainpy.Indices(sources), start=start_of(kind), **settings)


@pytest.fixture
def small_tiles(monkeypatch):
    """Few lanes take many jobs in turn, so that the ring of the cache comes round."""
    monkeypatch.setattr(cache, "MAX_TILE", 2)
    monkeypatch.setattr(cache, "MIN_TILE", 2)
    monkeypatch.setattr(cache, "MEMORY_TILE", 4)
    monkeypatch.setattr(decoder, "TOKENS_PER_CALL", 2000)
    monkeypatch.setattr(decoder.Decoder.__init__, "__defaults__", (6, None))


@pytest.mark.parametrize("kind", NETWORKS)
def test_greedy_tokens_after_prompts_are_the_whole_networks_best(kind):
    prompts = [[3, 2, 2, 4, 3], [], [4]]
    found = [best for (best,) in generate(kind, SOURCES, prompts=prompts, max_length=12)]
    sequences = [prompt + each.tokens for prompt, each in zip(prompts, found)]
    for prompt, each, chances in zip(prompts, found, log_chances(kind, SOURCES, sequences)):
        assert each.tokens == chances[len(prompt) :].argmax(axis=1).tolist() and len(each.tokens) == 12
    assert [each.loss for each in found] == pytest.approx(losses(kind, SOURCES, sequences), rel=1e-4)


def plain_beam_search(kind, source, width, steps, penalty):
    """Search without a cache, and without stopping early."""
    beam, finished = [[]], []
    for step in range(1, steps + 1):
        longer = [[*tokens, word] for tokens in beam for word in range(WORDS)]
        ranked = sorted(zip(losses(kind, [source] * len(longer), longer), longer))
        ending = [(loss, tokens) for loss, tokens in ranked[:width] if tokens[-1] == END or step == steps]
        finished += [(-loss / step**penalty, tokens) for loss, tokens in ending]
        beam = [tokens for _, tokens in ranked if tokens[-1] != END][:width]
    return sorted(finished, reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "penalty"), list(zip(NETWORKS, (1.0, 0.7, 0.0))))
def test_beam_search_is_a_plain_one(kind, penalty, small_tiles):
    found = generate(kind, SOURCES * 2, end=END, beam_width=3, n_best=3, max_length=7, length_penalty=penalty)
    for source, hypotheses, again in zip(SOURCES, found, found[len(SOURCES) :]):
        scores, sequences = zip(*plain_beam_search(kind, source, 3, 7, penalty)[:3])
        assert [each.tokens for each in hypotheses] == [each.tokens for each in again] == list(sequences)
        assert [each.score for each in hypotheses] == pytest.approx(scores, rel=1e-4)


def test_a_wide_beam_ranks_all_sequences():
    kind, others = "transformer", [word for word in range(WORDS) if word != END]
    every = [[*words, END] for length in (0, 1) for words in product(others, repeat=length)]
    every += [[*words, last] for words in product(others, repeat=2) for last in range(WORDS)]
    scores = [-loss / len(each) for loss, each in zip(losses(kind, SOURCES[:1] * len(every), every), every)]
    (found,) = generate(kind, SOURCES[:1], end=END, beam_width=100, n_best=100, max_length=3, length_penalty=1)
    assert sorted(each.tokens for each in found) == sorted(every)
    assert [each.score for each in found] == pytest.approx(sorted(scores, reverse=True), rel=1e-4)


def test_lanes_take_new_samples_without_a_trace_of_the_old(small_tiles):
    kind = "transformer"
    found = generate(kind, SOURCES, prompts=[[2, 3]], end=END, samples=12, temperature=3, max_length=9)
    sequences = [[2, 3, *each.tokens] for group in found for each in group]
    expected = losses(kind, [source for source in SOURCES for _ in range(12)], sequences)
    assert [each.loss for group in found for each in group] == pytest.approx(expected, rel=1e-4)
    assert len(set(map(len, sequences))) > 4


@pytest.mark.parametrize(
    ("top_k", "top_p", "temperature", "kept"), [(3, 1, 1, 3), (0, 0.65, 1, 2), (0, 0.75, 1, 3), (3, 0.5, 0.5, 1)]
)
def test_draws_follow_the_truncated_distribution(top_k, top_p, temperature, kept):
    chances = np.zeros(900)
    chances[[700, 3, 899, 41, 42]] = ranked = np.array([0.4, 0.3, 0.15, 0.1, 0.05])
    logits = np.tile(np.log(chances + 1e-30, dtype=np.float32) + 7, (4000, 1))
    draw = jax.jit(sampling.draw, static_argnums=(2, 3, 4))
    drawn, totals = draw([np.arange(4000)], logits, temperature, top_k, top_p)
    weights = np.where(chances >= ranked[kept - 1], chances, 0) ** (1 / temperature)
    assert np.bincount(drawn, minlength=900) / 4000 == pytest.approx(weights / weights.sum(), abs=0.025)
    assert len(np.unique(drawn)) == kept and np.allclose(totals, 7)


@pytest.mark.parametrize("axis", range(3))
def test_draws_of_neighbouring_seeds_numbers_and_positions_are_independent(axis):
    """Each pair of draws from nine equal chances is as frequent as any other, by a chi-squared test at 0.1%."""
    seeds = np.indices((30, 30, 30))
    drawn, _ = sampling.draw(list(seeds.reshape(3, -1)), np.zeros((30**3, 9), np.float32), 1, 0, 1)
    along = np.moveaxis(np.reshape(drawn, seeds.shape[1:]), axis, 0)
    counts = np.bincount((9 * along[::2] + along[1::2]).ravel(), minlength=81)
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 124.8


def test_the_largest_of_long_rows():
    scores = np.random.default_rng(0).normal(size=(3, 5003)).astype(np.float32)
    scores[0, -1] = 9
    values, indices = jax.jit(sampling.largest, static_argnums=1)(scores, 8)
    np.testing.assert_array_equal(indices, np.argsort(-scores)[:, :8])
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :8])


def test_a_default_length_ends_with_the_table_of_positions():
    model = build(LANGUAGE_MODEL)
    found = model.generate(prompts=[[2] * 40, [3] * 48])
    assert [len(each.tokens) for (each,) in found] == [9, 1]
    with pytest.raises(brainpy.BrainpyError, match="48 steps, but 39 go to the prompt and maxLength is 10"):
        model.generate(prompts=[[2] * 40], max_length=10)
    with pytest.raises(brainpy.BrainpyError, match="48 steps, but 48 go to the prompt"):
        model.generate(prompts=[[2] * 48], start=START)


SOURCE = "axis = DynamicAxis () ; x = Input {5, dynamicAxis = axis} ; y = Input {5}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("h = MultiHeadAttentionLayer {5, 1} (y)", "later tokens, through the Attention"),
        ("h = RecurrentLSTMLayer {5, goBackwards = true} (y)", "later tokens, through the FutureValue"),
        ("h = y + BS.Loop.IsLast (y)", "later tokens"),
        ("h = y + BS.Sequences.BroadcastSequenceAs (y, BS.Sequences.Last (y))", "later tokens"),
        ("h = PastValue (5, y, initialState = y)", "later tokens"),
        ("h = Slice (2, 0, y, axis = -1)", "later tokens"),
        ("h = Tanh (Slice (1, 0, y, axis = -1))", "reads the token that it predicts"),
        ("h = Tanh (y) ; criterionNodes = (CrossEntropyWithSoftmax (y, z))", "reads the token that it predicts"),
        ("h = y + x", "pairs each step of the output with a step of 'x'"),
        ("h = y + ReconcileDynamicAxis (x, y)", "needs 1|puts a whole sequence"),
    ],
)
def test_a_network_that_cannot_be_decoded_is_refused_at_its_line(line, message):
    model = brainpy.build(f"{SOURCE}{line}\nz = DenseLayer {{5}} (h) ; outputNodes = (z)")
    with pytest.raises(brainpy.BrainpyError, match=message) as caught:
        model.generate(brainpy.Indices([[1, 2]]) if "x" in line.split("=", 1)[1].replace("axis", "") else None, start=0)
    assert caught.value.span.line == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beam_widht": 2}, "unknown argument"),
        ({"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        ({"n_best": 2}, "nBest cannot be more than beamWidth"),
        ({"beam_width": 2, "top_k": 3}, "beam search does not sample"),
        ({"prompts": [[7]]}, "7 in a prompt is not an index from 0 to 4"),
        ({"inputs": [[1]]}, "has no source"),
        ({}, "needs a first token"),
    ],
)
def test_mistakes_in_python(settings, message):
    with pytest.raises(brainpy.BrainpyError, match=message):
        build(LANGUAGE_MODEL).generate(**settings)


@pytest.mark.parametrize("settings", [{"beam_width": 3, "n_best": 2}, {"beam_width": 1, "temperature": 1}])
def test_cores_that_divide_the_sources_find_what_one_core_finds(monkeypatch, settings):
    def found(rows_for_a_core):
        monkeypatch.setattr(decoder, "MIN_CORE_ROWS", rows_for_a_core)
        build.cache_clear()  # A model keeps what it has compiled.
        hypotheses = generate(next(iter(NETWORKS)), [*SOURCES, *SOURCES, SOURCES[0]], max_length=5, **settings)
        return [[(one.tokens, one.loss) for one in best] for best in hypotheses]

    serial, divisions, on_cores = found(1000), [], decoder.on_cores
    if len(decoder.core_devices()) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(decoder, "on_cores", lambda *given, **more: divisions.append(1) or on_cores(*given, **more))
    assert found(1) == [[(tokens, pytest.approx(loss, rel=1e-5)) for tokens, loss in best] for best in serial]
    assert divisions


@pytest.mark.parametrize(("end", "longer_calls"), [(None, False), (END, True)])
def test_a_call_on_several_cores_takes_more_sequences_once_they_prove_short(monkeypatch, end, longer_calls):
    if len(decoder.core_devices()) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(decoder.Decoder.__init__, "__defaults__", (8, None))

    def sampled():
        found = build.__wrapped__(LANGUAGE_MODEL).generate(prompts=[[]] * 75, start=START, end=end, max_length=40)
        return [best.tokens for (best,) in found]

    whole, counts, jobs = sampled(), [], decoder.Jobs
    monkeypatch.setattr(decoder, "CORE_STEPS_PER_CALL", 80)
    monkeypatch.setattr(decoder, "Jobs", lambda *given: counts.append(given[2]) or jobs(*given))
    assert sampled() == whole
    counts = [count for count in counts if isinstance(count, int)]
    assert counts[0] == 16
    assert (max(counts) > 16) == longer_calls


def test_transposed_weights_give_the_same_hypotheses(monkeypatch):
    def found(transposing):
        monkeypatch.setattr(few_rows, "repays_transposing", lambda *_, **__: transposing)
        build.cache_clear()
        hypotheses = generate("transformer", SOURCES * 2, max_length=5, beam_width=3)
        return [(best[0].tokens, best[0].loss) for best in hypotheses]

    counts, of = [], weights.TransposedWeights.of
    monkeypatch.setattr(weights.TransposedWeights, "of", lambda *given: counts.append(len(made := of(*given))) or made)
    assert found(True) == [(tokens, pytest.approx(loss, rel=1e-5)) for tokens, loss in found(False)]
    assert counts[0] > 0


@pytest.mark.parametrize(("samples", "lanes"), [(22, 22), (23, 16), (128, 16)])
def test_cores_take_fewer_lanes_than_allowed_if_those_fill_whole_vectors(monkeypatch, samples, lanes):
    if len(decoder.core_devices()) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(decoder, "core_devices", lambda devices=decoder.core_devices: devices()[:2])
    chosen, sizes = [], decoder.Decoder._sizes
    monkeypatch.setattr(decoder.Decoder, "_sizes", lambda *a, **k: chosen.append(sizes(*a, **k)) or chosen[-1])

    def sampled(rows):
        monkeypatch.setattr(decoder.Decoder.__init__, "__defaults__", (rows, None))
        found = build.__wrapped__(LANGUAGE_MODEL).generate(prompts=[[]] * samples, start=START, max_length=4)
        return [best.tokens for (best,) in found]

    assert sampled(23) == sampled(1)
    assert chosen[0].lanes == lanes + lanes % 2


def test_a_few_rows_are_decoded_with_the_weights_of_the_moment():
    """They take transposed copies of the weights, which are kept from call to call."""
    changed, fresh = build.__wrapped__(NETWORKS["delayed_labels"]), build.__wrapped__(NETWORKS["delayed_labels"])

    def decoded(model):
        found = model.generate(brainpy.Indices(SOURCES), start=START, max_length=4)
        return [(best.tokens, best.loss) for (best,) in found]

    before = decoded(changed)
    for model in (changed, fresh):
        for name, value in model.parameters.items():
            model.parameters[name] = 0.5 * value
    assert decoded(changed) == decoded(fresh) != before
