"""Models that keep their reader's vocabularies: training, resuming, evaluating and `predict`."""

import io
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import brainpy
from brainpy.cli.main import run_command_line
from brainpy.data import text_blocks

CONFIG = """
command = Train ; modelPath = "$name$.model" ; maxEpochs = 4 ; readerType = "TextReader" ; testFile = "$name$.txt"
Train = {
    action = "train"
    BrainScriptNetworkBuilder = {
        %s
        x = Input {Inferred, dynamicAxis = axis} ; y = Input {Inferred, tag = "label"}
        h = RecurrentLSTMLayer {8} (EmbeddingLayer {8} (x))
        criterionNodes = (loss) ; outputNodes = (z)
    }
    SGD = { minibatchSize = 64 ; gradUpdateType = "adam" ; learningRate = 0.05 }
    reader = { file = "$name$.txt" ; %s }
}
Test = { action = "eval" ; reader = { file = "$testFile$" } }
"""
EACH_STEP = """axis = '' ; z = LinearLayer {y.dim} (h) ; loss = CrossEntropyWithSoftmax (y, z)
        errs = ClassificationError (y, z, tag = 'evaluation')"""
LAST_STEP = "axis = DynamicAxis () ; z = LinearLayer {y.dim} (BS.Sequences.Last (h)) ; loss = CrossEntropyWith%s (y, z)"
TAGS = {"The": "B", "a": "B", "cat": "I", "dog": "I", "sat": "O", "#": "O"}


def corpus(line):
    rng = random.Random(0)
    return "".join(line(rng.choices(list(TAGS), k=rng.randint(1, 4))) for _ in range(300))


TASKS = {
    "tagger": (
        EACH_STEP,
        'layout = "conll" ; input = { x = { lowercase = true } ; y = { column = -1 ; label = true } }',
        corpus(lambda words: "".join(f"{word} {TAGS[word]}\n" for word in words) + "\n"),
    ),
    "classifier": (
        LAST_STEP % "Softmax",
        'layout = "tsv" ; input = { x = { column = 2 } ; y = { column = 1 ; label = true } }',
        corpus(lambda words: f"ends {TAGS[words[-1]]}\t{' '.join(words)}\n"),
    ),
    "positions": (
        LAST_STEP.replace("(h)", "(LearnedPositionLayer {8, 4} (EmbeddingLayer {8} (x)))") % "Softmax",
        'layout = "tsv" ; input = { x = { column = 2 } ; y = { column = 1 ; label = true } }',
        "yes\ta b\nno\tb a\n",
    ),
    "topics": (
        LAST_STEP % "Sigmoid",
        'layout = "tsv" ; input = { x = { column = 1 } ; y = { column = 2 ; label = true ; tokens = "set" } }',
        corpus(lambda words: f"{' '.join(words)}\t{' '.join({'cat', 'dog'}.intersection(words))}\n"),
    ),
    "language": (
        EACH_STEP,
        'layout = "lines" ; maxLength = 3 ; input = { x = { column = 1 } ; y = { next = "x" } }',
        "a b c d e\n" * 100,
    ),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """`trained(name)` is the path of that task's model, beside its config and its data."""
    folder = tmp_path_factory.mktemp("text")

    def train(name):
        network, reader, text = TASKS[name]
        if not (folder / f"{name}.model").exists():
            (folder / f"{name}.txt").write_text(text)
            (folder / f"{name}.cntk").write_text(f"name = {name}" + CONFIG % (network, reader))
            with chdir(folder):
                brainpy.run(f"{name}.cntk")
        return folder / f"{name}.model"

    return train


@pytest.fixture
def predict(trained, monkeypatch, capsys):
    """`predict(name, text, *options)` pipes the text in, and returns standard output, or the error."""

    def run(name, text, *options):
        model = trained(name)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        capsys.readouterr()
        status = run_command_line(["predict", str(model), *options])
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("THE O\ncat B\n\n\n# O", "THE O B\ncat B I\n\n\n# O O\n"),
        ("\ufeffThe\r\ncat\r\n\r\n", "The B\ncat I\n\n"),
        ("-DOCSTART-\t?\n\nThe\t?\nsat\t?\n", "-DOCSTART-\t?\tO\n\nThe\t?\tB\nsat\t?\tO\n"),
        ("word tag\nThe B\n", "word tag prediction\nThe B B\n"),
        ("The cat sat\n\na dog\n", "The cat sat\tB I O\n\na dog\tB I\n"),
        ("\n\n", "\n\n"),
        ("", ""),
    ],
    ids=["labelled", "unlabelled", "documents", "titles", "sentences", "blank", "empty"],
)
def test_a_tagger_adds_a_column(predict, text, expected):
    assert predict("tagger", text) == expected


def test_many_blocks_stay_in_order(predict, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 500)
    text = TASKS["tagger"][2]
    assert predict("tagger", text).split("\n") == [line and f"{line} {line[-1]}" for line in text.split("\n")]
    assert "<stdin>:7:1: error: this line has 1 column, where 2" in predict("tagger", "a B\n" * 6 + "cat\n")


def test_the_user_can_say_what_a_line_holds(predict):
    assert predict("tagger", "cat\na\n", "--input", "sentences") == "cat\tI\na\tB\n"
    assert predict("tagger", "cat sat\n", "--input", "columns") == "cat sat I\n"


def test_a_classifier_reads_lines_with_and_without_labels(predict):
    assert predict("classifier", "new\tThe cat\n\ncat sat\n") == "new\tThe cat\tends I\n\ncat sat\tends O\n"


def test_a_label_without_its_text_is_not_read_as_the_text(predict):
    assert predict("positions", "no\ta\nyes\t\n").startswith("<stdin>:2:1: error: column 2, for 'x', is empty")
    assert predict("positions", "yes\na b\t\n").startswith("yes\t")


def test_a_sentence_past_the_positions_is_shown(predict):
    assert predict("positions", "a b\n\na b a b a\n").startswith("<stdin>:3:1: error: this sequence has 5 steps")


def test_several_labels_and_none(predict):
    assert predict("topics", "cat dog\nThe sat\t\na cat\tdog\n") == "cat dog\tcat dog\nThe sat\t\t\na cat\tdog\tcat\n"


def test_a_language_model_gives_the_next_word(predict):
    assert predict("language", "a\na b c d\na b c d e\n") == "a\tb\na b c d\te\na b c d e\t</s>\n"


def test_json_lines_and_python_give_the_networks_probabilities(predict, trained):
    model = brainpy.load(trained("tagger"))
    scores = model.eval([[model.vocabularies["x"].index(word) for word in ("the", "<unk>", "sat")]])[0]
    expected = np.exp(scores.max(axis=1)) / np.exp(scores).sum(axis=1)
    printed = json.loads(predict("tagger", "The B\nbird I\nsat O\n", "--format", "jsonl"))
    assert printed["input"] == ["The B", "bird I", "sat O"]
    for answer in (printed, model.predict("The bird sat"), *model.predict([["The", "bird", "sat"], "The bird sat"])):
        assert answer["tokens"] == ["The", "bird", "sat"]
        assert answer["prediction"] == [model.vocabularies["y"][index] for index in scores.argmax(axis=1)]
        assert answer["probability"] == pytest.approx(expected, abs=1e-5)
    assert len(model.predict(trained("tagger").with_suffix(".txt"))) == 300
    assert model.predict([]) == []
    with pytest.raises(brainpy.BrainpyError, match="sentence 1 is empty"):
        model.predict(["cat", " "])


@pytest.mark.parametrize("name", ["tagger", "classifier"])
def test_onnx_takes_indices_and_carries_the_vocabularies(trained, tmp_path, name):
    onnxruntime, model = pytest.importorskip("onnxruntime"), brainpy.load(trained(name))
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    metadata = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(metadata[f"vocabulary.{key}"]) for key in "xy"} == model.vocabularies
    (scores,) = session.run(None, {"x": np.array([[1, 2, 3], [4, 0, -100]]), "sequence_lengths": np.array([3, 2])})
    for found, expected in zip(scores, model.eval([[1, 2, 3], [4, 0]]), strict=True):
        np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-5)


def test_inspect_shows_the_vocabularies(trained, cli):
    assert cli("inspect", trained("tagger")).log.splitlines()[-1].split(None, 2) == ["y", "3", "B, I, O"]


def test_an_unseen_label_is_an_error_and_stops_nothing(trained, tmp_path):
    (tmp_path / "test.txt").write_text("The NEW\ncat I\n\na NEW\ndog I\n")
    with chdir(trained("tagger").parent):
        result = brainpy.run("tagger.cntk", command="Test", testFile=tmp_path / "test.txt")["Test"]
    assert result.metrics["errs"] == 0.5


def test_a_resumed_run_reaches_the_same_model(trained, cli, tmp_path):
    whole = brainpy.load(trained("tagger"))
    for suffix in (".txt", ".cntk"):
        shutil.copy(trained("tagger").with_suffix(suffix), tmp_path)
    assert cli("check", "tagger.cntk", "command=Train:Test").status == 0
    assert cli("tagger.cntk", "maxEpochs=2").status == cli("tagger.cntk").status == 0
    assert brainpy.load("tagger.model.1").vocabularies == whole.vocabularies
    np.testing.assert_equal(dict(brainpy.load("tagger.model").parameters), dict(whole.parameters))


def test_training_on_from_a_model_keeps_its_vocabulary(trained, cli):
    Path("more.txt").write_text("yes\tdog bird\nno\tsat\n")
    Path("more.cntk").write_text(f"""
        command = Train ; modelPath = "more.model"
        Train = {{
            action = "train" ; SGD = {{ maxEpochs = 1 ; learningRatesPerSample = 0.1 }}
            BrainScriptNetworkBuilder = {{
                answer = Input {{Inferred}} ; old = BS.Network.Load ("{trained("classifier").as_posix()}")
                z = LinearLayer {{answer.dim}} (BS.Sequences.Last (old.h))
                criterionNodes = CrossEntropyWithSoftmax (answer, z)
            }}
            reader = {{
                readerType = "TextReader" ; file = "more.txt" ; layout = "tsv"
                input = {{ x = {{ column = 2 }} ; answer = {{ label = true }} }}
            }}
        }}""")
    outcome = cli("more.cntk")
    assert outcome.status == 0, outcome.log
    expected = {"x": brainpy.load(trained("classifier")).vocabularies["x"], "answer": ["no", "yes"]}
    assert brainpy.load("more.model").vocabularies == expected


def test_a_model_without_vocabularies_is_refused(cli):
    brainpy.build("z = LinearLayer {2} (Input {3}) ; outputNodes = (z)").save("plain.model")
    Path("text.txt").write_text("a\n")
    assert "already numbers" in cli("predict", "plain.model", "text.txt").log
    with pytest.raises(brainpy.BrainpyError, match="no reader to give"):
        brainpy.build("x = Input {Inferred}")


@pytest.mark.slow
def test_a_line_on_a_pipe_is_answered_before_the_next_comes(trained):
    command = [sys.executable, "-m", "brainpy", "predict", trained("classifier")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for sentence, label in (("The cat", "ends I"), ("a", "ends B")):
            print(sentence, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{sentence}\t{label}\n"
    assert process.returncode == 0


@pytest.mark.slow
def test_what_it_compiles_is_kept_for_the_next_run(trained, tmp_path):
    command = [sys.executable, "-m", "brainpy", "predict", trained("classifier")]
    environment = {**os.environ, "BRAINPY_CACHE": str(tmp_path)}
    subprocess.run(command, input=b"The cat\n", env=environment, capture_output=True, check=True)
    assert list(tmp_path.glob("jax/jit_forward-*"))
