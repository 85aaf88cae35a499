"""The slot tagger from Python: build it, look inside, train it in a loop of our own, and tag a sentence."""

import argparse
import random
import re
import sys
from itertools import groupby
from pathlib import Path

import jax
import numpy as np
import optax

import brainpy

RECURRENCES = {
    "forward": "RecurrentLSTMLayer {300}",
    "lookahead": "(x => Splice (x : DelayLayer {T=-1} (x))) >> RecurrentLSTMLayer {300}",
    "bidirectional": "BidirectionalLayer {RecurrentLSTMLayer {150}, RecurrentLSTMLayer {150, goBackwards=true}}",
}
NETWORK = """
    embed      = EmbeddingLayer {150}
    recurrence = %s
    classify   = LinearLayer {129}

    query      = Input {943}
    slotLabels = Input {129}
    z          = classify (recurrence (embed (query)))
    ce         = CrossEntropyWithSoftmax (slotLabels, z)
    criterionNodes = (ce) ; outputNodes = (z)
"""
SENTENCES_PER_STEP = 16

Sentence = tuple[list[int], list[int]]  # word indices, slot indices


def read_sentences(path: Path) -> list[Sentence]:
    steps = re.findall(r"^(\d+)\s+\|S0 (\d+).*\|S2 (\d+)", path.read_text(), re.MULTILINE)
    sentences = [list(group) for _, group in groupby(steps, key=lambda step: step[0])]
    return [([int(step[1]) for step in sentence], [int(step[2]) for step in sentence]) for sentence in sentences]


def train(model: brainpy.Model, sentences: list[Sentence], epochs: int) -> None:
    loss = model.function("ce", training=True)  # a pure function of the parameters and a batch
    optimizer = optax.adam(0.005)

    @jax.jit
    def step(parameters: optax.Params, state: optax.OptState, batch: brainpy.Batch) -> tuple:
        value, gradients = jax.value_and_grad(loss)(parameters, batch)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, updates), state, value

    parameters = loss.parameters()
    state = optimizer.init(parameters)
    for epoch in range(epochs):
        shuffled = random.Random(epoch).sample(sentences, len(sentences))
        total = 0.0
        for first in range(0, len(shuffled), SENTENCES_PER_STEP):
            words, slots = zip(*shuffled[first : first + SENTENCES_PER_STEP])
            batch = loss.batch({"query": list(words), "slotLabels": list(slots)})
            parameters, state, value = step(parameters, state, batch)
            total += value
        print(f"Epoch {epoch + 1}: ce = {total / sum(len(words) for words, _ in sentences):.4f}")
    model.parameters.update(parameters)


def error_rate(model: brainpy.Model, sentences: list[Sentence]) -> float:
    words, slots = zip(*sentences)
    scores = np.concatenate(model.eval(list(words), outputs="z"))
    return float(np.mean(scores.argmax(axis=1) != np.concatenate(slots)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentence", nargs="?", default="flights from new york to seattle")
    parser.add_argument("--variant", choices=RECURRENCES, default="forward")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--model", type=Path, help="a trained tagger to use, in place of training one")
    parser.add_argument("--corpus", choices=("synthetic", "atis"), default="synthetic")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent.parent / "slu", help="the corpus's folder")
    arguments = parser.parse_args()
    corpus, data = arguments.corpus, arguments.data
    prefix = "" if corpus == "atis" else "synthetic."
    vocabulary, slots = ((data / f"{prefix}{name}.wl").read_text().splitlines() for name in ("query", "slots"))
    words = ["BOS", *(word for word in arguments.sentence.split() if word not in ("BOS", "EOS")), "EOS"]
    if unknown := [word for word in words if word not in vocabulary]:
        parser.error(f"not in the {corpus} vocabulary: {' '.join(unknown)}")

    if arguments.model:
        model = brainpy.load(arguments.model)
    else:
        model = brainpy.build(NETWORK % RECURRENCES[arguments.variant])
        print(f"{model.parameter_count} parameters; the embedding is {model.parameters['embed.E'].shape}")
        print("Bias before training:", model.parameters["classify.b"][:4])
        train(model, read_sentences(data / f"{corpus}.train.ctf"), arguments.epochs)
        print("Bias after training: ", model.parameters["classify.b"][:4])
    print(f"Test error: {error_rate(model, read_sentences(data / f'{corpus}.test.ctf')):.3%}")

    scores = model.eval([vocabulary.index(word) for word in words], outputs="z")
    for word, best in zip(words, scores.argmax(axis=1)):
        print(f"{word:12} {slots[best]}")


if __name__ == "__main__":
    try:
        main()
    except (brainpy.BrainpyError, OSError) as error:
        sys.exit(str(error))
