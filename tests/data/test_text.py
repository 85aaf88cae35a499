"""`TextReader`, against plain Python on the same text."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from brainpy.config import load_config
from brainpy.data import InputSpec, open_reader, source, text_blocks, threads
from brainpy.data.readers.text import source as text_source
from tests.byte_tokenizer import END, write_byte_tokenizer
from tests.data.support import dense, messages, write

CONLL = "The DT B-NP\ncat NN I-NP\nsat VBD B-VP\n\n# SYM O\n20 CD B-NP\n"
TAGGING = 'layout = "conll" ; input = { word = { unknownRate = 0 } ; tag = { column = -1 ; label = true } }'
LABELLED = 'layout = "tsv" ; input = { words = { unknownRate = 0 } ; y = { column = 2 ; label = true } }'
NEXT_WORD = 'layout = "lines" ; input = { word = { unknownRate = 0 } ; next = { next = "word" } }'


@pytest.fixture(params=["kept", "paged"])
def either_way(request, monkeypatch):
    if request.param == "paged":
        monkeypatch.setattr(source, "MAX_KEPT_FILE_BYTES", 0)
        monkeypatch.setattr(threads, "MAX_THREADS", 1)
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 37)
        monkeypatch.setattr(text_source, "DEFAULT_CHUNK_SIZE", 100)


def opened(text, settings="", model=None, loaded=None):
    """A reader of the text, bound to all its streams, and what it fitted or was given as `model`."""
    name = "test.txt" if model else "train.txt"
    write(name, text)
    Path("reader.cntk").write_text(f'reader = {{\nreaderType = "TextReader" ; file = "{name}"\n{settings}\n}}')
    block = load_config(["configFile=reader.cntk"]).block("reader")
    reader = open_reader(block, dtype=np.float32, seed=None, shuffle="never", training=not model)
    reader.use(fitted := model or reader.fit(loaded))
    reader.bind([InputSpec(name, dim, axis=name) for name, dim in reader.dims().items()])
    return reader, fitted


def spelt(reader, fitted, epoch=0, size=9):
    """Each stream's sequences, as the words of their samples; a sample of several or none has them joined by +."""
    found = {name: [] for name in fitted.vocabularies}
    for minibatch in reader.minibatches(epoch, 0, size):
        for name, stream in minibatch.streams.items():
            words = np.array(fitted.vocabularies[name], object)
            samples = iter("+".join(words[row > 0]) for row in dense(stream.samples))
            found[name] += [" ".join(next(samples) for _ in range(length)) for length in stream.lengths]
    return found


def read(*arguments, **options):
    return spelt(*opened(*arguments, **options))


def test_a_language_models_streams_are_a_step_apart(either_way):
    assert read("a b  a\n\n b \n", NEXT_WORD) == {"word": ["<s> a b a", "<s> b"], "next": ["a b a </s>", "b </s>"]}


def test_long_text_is_cut_and_none_is_lost(either_way):
    assert read("a b c d e f\ng\n", NEXT_WORD + "; maxLength = 3") == {
        "word": ["<s> a b", "c d e", "f", "<s> g"],
        "next": ["a b c", "d e f", "</s>", "g </s>"],
    }


@pytest.mark.parametrize(
    "text",
    [
        CONLL,
        CONLL.rstrip(),
        "\ufeff" + CONLL.replace("\n", "\r\n"),
        CONLL.replace("\n", "\r"),
        CONLL.replace(" ", "\t").replace("\n\n", "\n\t\n\n"),
        CONLL.replace(" ", "   ").replace("\n", " \n"),
        "-DOCSTART- -X- -X- O\n\n" + CONLL.replace("\n\n", "\n-DOCSTART-\n"),
        "Word POS Chunk\n" + CONLL,
    ],
    ids=["plain", "unended", "windows", "mac", "tabs", "aligned", "documents", "titles"],
)
def test_conll_as_people_save_it(text, either_way):
    assert read(text, TAGGING) == {"word": ["The cat sat", "# 20"], "tag": ["B-NP I-NP B-VP", "O B-NP"]}


def test_between_tabs_a_token_may_have_a_blank():
    _, fitted = opened("in\tO\nNew York\tB\nnow\tO\n", TAGGING)
    assert fitted.vocabularies == {"word": ["<unk>", "in", "New York", "now"], "tag": ["B", "O"]}


def test_derived_streams():
    streams = {"low": "lowercase = true", "end": "suffix = 2", "start": "prefix = 1", "form": "shape = true"}
    blocks = " ; ".join(f"{name} = {{ {keys} ; unknownRate = 0 }}" for name, keys in streams.items())
    assert read("E\u0301té USA a Covid-19 3.25 東京\n", f'layout = "lines" ; input = {{ {blocks} }}') == {
        "low": ["été usa a covid-19 3.25 東京"],
        "end": ["té SA a 19 25 東京"],
        "start": ["É U a C 3 東"],
        "form": ["Xx XX x Xx-d d.d x"],
    }


def test_each_side_of_a_pair_has_its_own_tokens(either_way):
    settings = """layout = "tsv" ; input = {
        letters = { tokens = "characters" ; markers = true ; unknownRate = 0 }
        history = { column = 2 ; unknownRate = 0 } ; phones = { next = "history" } }"""
    reader, fitted = opened("word\tphones\nçat\tK AE T\n\nI\tAY\t\n", settings)
    assert fitted.target == "phones"
    assert spelt(reader, fitted) == {
        "letters": ["<s> ç a t </s>", "<s> I </s>"],
        "history": ["<s> K AE T", "<s> AY"],
        "phones": ["K AE T </s>", "AY </s>"],
    }
    assert read("çat\tK AE T\n", "maxLength = 3", fitted)["letters"] == ["<s> ç </s>"]


def test_a_spreadsheets_quotes_and_titles_are_not_data():
    text = '"text"\t"label"\t"remark"\n"say ""no"""\tx\t1\n"all"\t"y"\t"2"\n"yes"\tx\t3\n'
    assert read(text, LABELLED) == {"words": ['say "no"', "all", '"yes"'], "y": ["x", "y", "x"]}


def test_labels_may_be_sets():
    settings = LABELLED.replace("label = true", 'label = true ; tokens = "set"')
    assert read("a\tx y x\nb\t\nc\ny\ty, z\n", settings) == {"words": list("abcy"), "y": ["x+y", "", "", "y+z"]}


def test_other_files_use_the_training_files_vocabularies(caplog):
    _, fitted = opened("good film\tvery good\nbad film\tbad\n", LABELLED)
    assert read("good book\tbad\nfilm\tdull\n", model=fitted) == {"words": ["good <unk>", "film"], "y": ["bad", ""]}
    assert "test.txt:2:1: warning: training had no such label" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_random_text_agrees_with_python(seed, either_way):
    rng = random.Random(seed)
    forms = ["".join(rng.choices("aAbé#1", k=rng.randint(1, 3))) for _ in range(40)]
    sentences = [[(rng.choice(forms), rng.choice("XYZ")) for _ in range(rng.randint(1, 6))] for _ in range(30)]
    end, gap = rng.choice(["\n", "\r\n"]), rng.choice([" ", "\t", "  "])
    text = "".join("".join(gap.join(row) + end for row in rows) + end * rng.randint(1, 2) for rows in sentences)
    limits = "lowercase = true ; minCount = 2 ; maxSize = 15 ; unknownRate = 0"
    reader, fitted = opened(text, TAGGING.replace("unknownRate = 0", limits))
    counts = Counter(word.lower() for rows in sentences for word, _ in rows)
    known = [word for word, count in counts.most_common(14) if count >= 2]
    assert fitted.vocabularies["word"] == ["<unk>", *known]
    assert spelt(reader, fitted) == {
        "word": [
            " ".join(word.lower() if word.lower() in known else "<unk>" for word, _ in rows) for rows in sentences
        ],
        "tag": [" ".join(tag for _, tag in rows) for rows in sentences],
    }


@pytest.mark.parametrize("limit", ["", "maxLength = 2"])
def test_the_validation_share_is_not_fitted_and_keeps_its_words(limit, either_way):
    text = "".join(f"a{number} b{number} c{number}\n" for number in range(20))
    reader, fitted = opened(text, f"{NEXT_WORD} ; validationShare = 0.25 ; {limit}")
    trained = " ".join(spelt(reader, fitted)["word"]).split()
    assert {*trained, "</s>", "<unk>"} == set(fitted.vocabularies["word"])
    assert "<unk>" not in trained
    assert set(" ".join(spelt(reader.held_out, fitted)["word"]).split()) == {"<s>", "<unk>"}


def test_the_unknown_word_is_trained_where_no_word_is_rare():
    reader, fitted = opened("a b c d\tx\n" * 2000, LABELLED.replace("unknownRate = 0", "column = 1"))
    first, second = (spelt(reader, fitted, epoch, 500)["words"] for epoch in (0, 1))
    assert 50 < " ".join(first).count("<unk>") < 120
    assert first != second
    assert first == spelt(reader, fitted, 0, 77)["words"]
    assert "<unk>" not in " ".join(read("a b c d\tx\n" * 500, model=fitted)["words"])


def test_a_language_model_reads_and_predicts_the_same_unknown_words():
    text = "".join(f"the rare{number} word\n" for number in range(200))
    found = read(text, NEXT_WORD.replace("unknownRate = 0", "column = 1"))
    assert [each.split()[1:] for each in found["word"]] == [each.split()[:-1] for each in found["next"]]
    assert 20 < " ".join(found["next"]).count("<unk>") < 60


def test_a_word_list_fixes_the_indices():
    write("words.txt", "b\na\n")
    _, fitted = opened("a c\n", NEXT_WORD.replace("unknownRate = 0", 'vocabularyFile = "words.txt"'))
    assert fitted.vocabularies["next"] == ["b", "a", "<s>", "</s>", "<unk>"]


def test_a_loaded_models_streams_keep_their_indices():
    _, earlier = opened("a b\n", NEXT_WORD)
    settings = 'layout = "tsv" ; input = { word = { column = 2 } ; y = { label = true } }'
    reader, fitted = opened("no\tc b\nyes\ta\n", settings.replace("2", "2 ; unknownRate = 0"), loaded=earlier)
    assert fitted.vocabularies["word"] == earlier.vocabularies["word"]
    assert spelt(reader, fitted) == {"word": ["<unk> b", "a"], "y": ["no", "yes"]}


def test_a_tokenizer_gives_its_own_indices_and_stays_in_the_model():
    pytest.importorskip("tokenizers")
    write_byte_tokenizer(truncation={"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0})
    text = "the naïve theory of the thing"
    ids = [END, *text.encode(), END]
    _, fitted = opened(text, NEXT_WORD.replace("unknownRate = 0", 'tokenizer = "tokenizer.json"') + "; maxLength = 4")
    Path("tokenizer.json").unlink()
    (minibatch,) = opened(text, model=fitted)[0].minibatches(0, 0, 100)
    assert minibatch.streams["word"].samples.indices.tolist() == ids[:-1]
    assert minibatch.streams["next"].samples.indices.tolist() == ids[1:]
    assert minibatch.streams["next"].lengths.max() == 4


def test_messages(snapshot, either_way):
    rows = "good\tyes\nbad\tno\n" * 60
    _, tagger = opened(CONLL, TAGGING)
    write("classes.txt", "yes\n")
    cases = {
        "a column too few": (CONLL * 3 + "dog NN\n", TAGGING),
        "no tags": ("The\ncat\n", TAGGING),
        "other columns than in training": ("The B-NP\n", "", tagger),
        "other settings than in training": (CONLL, "input = { word = { lowercase = true } }", tagger),
        "a tab too many": (rows + "not\tso\tbad\n", LABELLED),
        "no tab": (rows + "fine yes\n", LABELLED),
        "commas": (rows.replace("\t", ","), LABELLED),
        "no text": (rows + "\tyes\n", LABELLED),
        "perhaps a title": ("Kommentar\tNote\n" + rows, LABELLED),
        "two spellings": (rows + "fine\tYes\n", LABELLED),
        "swapped columns": ("".join(f"yes\tfilm {number}\n" for number in range(60)), LABELLED),
        "swapped titles": ("label\ttext\nyes\tgood\n", "", opened("text\tlabel\n" + rows, LABELLED)[1]),
        "not a listed class": (rows, LABELLED.replace("true", 'true ; vocabularyFile = "classes.txt"')),
        "Latin-1": (rows.encode() + b"tr\xe8s bon\tyes\n", LABELLED),
        "UTF-16": ("a b\n".encode("utf-16-le"), NEXT_WORD),
        "empty": ("\n \n", NEXT_WORD),
        "no layout": (CONLL, "input = { word = { column = 1 } }"),
        "follows nothing": (CONLL, NEXT_WORD.replace('"word"', '"words"')),
        "the label is an input": (rows, LABELLED.replace("column = 2", "column = 1")),
        "nothing is common": ("a b\n", NEXT_WORD.replace("unknownRate = 0", "minCount = 5")),
    }
    snapshot("text_messages", messages(cases, opened))
