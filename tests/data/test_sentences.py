"""LMSequenceReader, LUSequenceReader and writeWordAndClass, against their rules followed one sentence at a time."""

import os
from pathlib import Path

import numpy as np
import pytest

from brainpy import log
from brainpy.data import ClassCounts, InputSpec
from brainpy.errors import BrainpyError, Diagnostics
from tests.data.support import bound, keys, messages, sequences_of, sweep, write

WORDS = ["</s>", "a", "<unk>", "b\u00a0c", "é"]
CLASSES = "0 9 </s> 0\n1 7 a 1\n2 5 <unk> 1\n3 1.2e+06 b\u00a0c 2\n4 1 é 2\n"
RANGES = [[0, 0, 1], [1, 1, 3], [1, 1, 3], [2, 3, 5], [2, 3, 5]]
LM = """readerType = "LMSequenceReader" ; file = "text" ; wordclass = "classes"
x = { dim = 0 } ; labelIn = { labelType = "category" } ; y = { labelType = "nextWord" }"""
LU = """readerType = "LUSequenceReader" ; file = "text"
x = { dim = 0 } ; labelIn = { token = "words" } ; y = { token = "tags" }"""


def write_lines(rng, lines):
    blank, end = rng.choice([" ", "\t", "  "]), rng.choice(["\n", "\r\n", " \n"])
    write("text", "\ufeff" * rng.integers(2) + end.join(blank.join(line) for line in lines))


def groups_of(lengths, block_size, rows, size):
    """Group sentences with so many words, as the manual says."""
    unread = list(range(len(lengths)))
    while unread:
        block = []
        while unread and sum(lengths[at] for at in block) < block_size:
            block.append(unread.pop(0))
        while block:
            length = lengths[block[0]]
            group = [at for at in block if lengths[at] == length][: rows or max(1, (size - 1) // length)]
            block = [at for at in block if at not in group]
            yield from [group] * (-(-(length - 1) // size) if rows else 1)


@pytest.mark.parametrize("seed", range(8))
def test_language_model_words_labels_and_groups(seed):
    rng = np.random.default_rng(seed)
    sentences = [rng.integers(5, size=n).tolist() for n in rng.integers(3, 7, 30)]
    write("classes", CLASSES)
    write_lines(rng, [[], *(["rare" if word == 2 else WORDS[word] for word in each] for each in sentences), []])
    inputs, block, rows, size = {"x": 5, "y": 4}, rng.integers(1, 70), seed % 4, int(rng.integers(2, 16))
    assert sweep(bound(LM, inputs), "x") == [np.eye(5)[each[:-1]].tolist() for each in sentences]
    assert sweep(bound(LM, inputs), "y") == [[[word, *RANGES[word]] for word in each[1:]] for each in sentences]
    settings = f"{LM}\ncacheBlockSize = {block} ; nbruttsineachrecurrentiter = {rows}"
    in_order = bound(f"{settings} ; randomize = none", inputs, shuffle="config")
    assert keys(in_order, epoch=2, size=size) == list(groups_of(list(map(len, sentences)), block, rows, size))
    pieces = [[] for _ in sentences]
    for minibatch in bound(settings, inputs, shuffle="config").minibatches(1, 0, size):
        for key, labels in zip(minibatch.keys, sequences_of(minibatch, "y")):
            pieces[key] += [label[0] for label in labels]
    assert pieces == [each[1:] for each in sentences]


def test_a_softmax_must_score_all_the_words_and_classes_of_the_list():
    def bind(words, classes):
        bound(LM, [InputSpec("y", 4, class_counts=ClassCounts(words, classes, None))])

    write("classes", CLASSES)
    write("text", "a a a")
    bind(5, 3)
    bind(6, 4)
    for words, classes in ((5, 2), (4, 3)):
        with pytest.raises(BrainpyError, match=f"{words} words in {classes} classes, but the reader's .* has 5 in 3"):
            bind(words, classes)


def test_too_few_classes_are_refused_at_the_criterion(cli):
    write("classes", CLASSES)
    write("text", "a a a")
    network = """x = Input {5} ; y = Input {4} ; h = LinearLayer {3} (x)
        ce = ClassBasedCrossEntropyWithSoftmax (y, h, Parameter {3, 5}, LinearLayer {$count$} (h))
        criterionNodes = (ce)"""
    write(
        "c.cntk",
        f"""command = T ; T = {{ action = train ; BrainScriptNetworkBuilder = {{ {network} }}
        SGD = {{ modelPath = m ; maxEpochs = 1 ; learningRatesPerSample = 0.1 }} ; reader = {{ {LM} }} }}""",
    )
    assert cli("check", "c.cntk", "count=3").status == 0
    assert "c.cntk:2:14: error: this scores 5 words in 2 classes" in cli("c.cntk", "count=2").log


def test_noise_words_follow_the_counts():
    write("classes", "0 6 a 0\n1 3 b 0\n2 1 c 0\n")
    write("text", "a b c\n" * 500)
    labels = np.concatenate(
        sweep(bound(LM.replace("dim = 0", "dim = 0 ; mode = nce ; noise_number = 2"), {"y": 6}), "y")
    )
    words, chances = labels[:, ::2].astype(int), np.array([0.6, 0.3, 0.1])
    assert words[:, 0].tolist() == [1, 2] * 500
    np.testing.assert_allclose(labels[:, 1::2], np.log(chances[words]) * [1, -1, -1], rtol=1e-6)
    np.testing.assert_allclose(np.bincount(words[:, 1:].ravel()) / 2000, chances, atol=0.04)


@pytest.mark.parametrize("seed", range(8))
def test_tagged_lines_with_their_context(seed):
    rng = np.random.default_rng(seed)
    sentences = [
        [rng.integers(5, size=1 + rng.integers(1 + seed % 3)) for _ in range(n)] for n in rng.integers(1, 5, 9)
    ]
    context = rng.integers(-2, 3, 1 + seed % 2 * 2)
    write("words", "\n".join(WORDS))
    write("tags", "O\nB\n")
    write_lines(
        rng, [line for each in sentences for line in [[], *([*np.take(WORDS, at), "OB"[at[0] % 2]] for at in each)]]
    )
    reader = bound(f"{LU}\nwordContext = {':'.join(map(str, context))}", {"x": 5 * len(context), "y": 2})
    assert sweep(reader, "y") == [[np.eye(2)[at[0] % 2].tolist() for at in each] for each in sentences]
    assert sweep(reader, "x") == [
        [
            [word in each[np.clip(t + by, 0, len(each) - 1)] for by in context for word in range(5)]
            for t in range(len(each))
        ]
        for each in sentences
    ]


@pytest.mark.parametrize(("text", "warns"), [("a O\na B\n\na B\n", True), ("a B\na O\n\na O\n", False)])
def test_an_end_tag_inside_a_sentence_gets_a_warning(text, warns):
    write("words", "a")
    write("tags", "O\nB\n")
    write("text", text)
    with log.warnings_to(found := Diagnostics()):
        bound(LU.replace('"tags"', '"tags" ; endSequence = "O"'), {"x": 1, "y": 2})
    assert [each.span.line for each in found.warnings if "cuts sentences" in each.message] == [1] * warns


def test_tagging_epochs_count_sentences_and_start_at_the_top():
    write("words", "a")
    write("tags", "O")
    write("text", "a O\n\n" * 9)
    reader = bound(f"{LU}\nnbruttsineachrecurrentiter = 2", {"x": 1}, shuffle="config")
    assert keys(reader, epoch=3, epoch_size=4) == [[0, 1], [2, 3], [4, 5]]


MISTAKES = {
    "cut classes": (LM, "classes", CLASSES[:-4]),
    "missing number": (LM, "classes", "0 1 a 0\n2 1 b 0\n"),
    "classes out of order": (LM, "classes", "0 1 a 1\n1 1 b 0\n"),
    "wrong labelDim": (LM.replace('"category"', '"category" ; labelDim = 6'), "other", ""),
    "other word list": (LM + ' ; labelMappingFile = "words"', "words", "\n".join(WORDS[::-1])),
    "unknown word": (LM + "\nunk = OOV", "text", "a a a\na wombat a\n"),
    "UTF-16": (LM, "text", "a a a".encode("utf-16")),
    "one label block": (LM.replace('labelType = "nextWord"', ""), "other", ""),
    "unknown tag": (LU, "text", "a O\na I\n"),
    "no tags": (LU, "text", "a\na\n"),
    "map to nothing": (LU + ' ; useWordMap = true ; wordmap = "map"', "map", "a z\n"),
    "several passes": (LU + "\ndataMultiPass = true", "other", ""),
}


def test_mistakes(snapshot):
    def attempt(settings, name, content):
        for each in {
            "classes": CLASSES,
            "words": "\n".join(WORDS),
            "tags": "O",
            "text": "a a O",
            name: content,
        }.items():
            write(*each)
        bound(settings, {"x": 5, "y": 4 if "LM" in settings else 1}, shuffle="config")

    snapshot("sentences", messages(MISTAKES, attempt))


def test_word_classes_break_ties_by_spelling_and_are_kept_while_they_are_new(cli):
    write("text", "d c b\nb c d e\n")
    count = "action = writeWordAndClass ; inputFile = text ; beginSequence = E ; endSequence = E ; vocabSize = 4"
    write("c.cntk", f"command = C\nout = v\nC = {{ {count} ; nbrClass = 2 ; outputVocabFile = $out$ }}")
    assert cli("configFile=c.cntk").status == 0
    rows = [["0", "3", "<unk>", "0"], ["1", "2", "E", "1"], ["2", "2", "b", "1"], ["3", "2", "c", "1"]]
    assert [line.split() for line in Path("v").read_text().splitlines()] == rows
    write("v", inherited := "0 3 <unk> 0\n1 2 c 1\n2 2 b 1\n3 2 E 1\n")
    assert cli("configFile=c.cntk").status == 0
    for changed, now in (("nbrClass=3", "4 words in 3 classes"), ("vocabSize=3", "3 words in 2 classes")):
        result = cli("configFile=c.cntk", f"C=[{changed}]")
        assert result.status == 1 and f"4 words in 2 classes, but the text and these settings give {now}" in result.log
    assert Path("v").read_text() == inherited
    os.utime("v", (0, 0))
    assert cli("configFile=c.cntk").status == 0 and Path("v").read_text() != inherited
    assert "would replace an input" in cli("configFile=c.cntk", "out=text").log
