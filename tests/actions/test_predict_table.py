"""Models that were trained on tables: `eval`, `predict` and `Model.predict`."""

import csv
import io
import json
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import brainpy
from brainpy.cli.main import run_command_line
from brainpy.data import text_blocks
from brainpy.data.readers.table import prediction

CONFIG = """
command = Train ; modelPath = "$target$.model" ; readerType = "TableReader" ; maxEpochs = 3
Train = {
    action = "train"
    BrainScriptNetworkBuilder = {
        features = Input {Inferred} ; labels = Input {Inferred, tag = "label"}
        h = LinearLayer {labels.dim} (features)
        $head$
        criterionNodes = (loss) ; outputNodes = (z)
    }
    SGD = { epochSize = 1600 ; minibatchSize = 40 ; gradUpdateType = "adam" ; learningRate = 0.05 }
    reader = { file = "train.csv" ; ignore = $other$ ; validationShare = 0.2 }
}
Test = { action = "eval" ; reader = { file = "test.csv" } }
"""
HEADS = {
    "kind": "z = h ; loss = CrossEntropyWithSoftmax (labels, z)\nerrs = ErrorPrediction (labels, z, tag='evaluation')",
    "price": "z = h .* Reciprocal (InvStdDev (labels)) + Mean (labels) ; loss = SquareError (labels, z)",
}
LARGE, SMALL = 'big, "very"', "little"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`kind.model` tells whether the size is above 5, and `price.model` gives 1000 + 10 * size, and 50 for red."""
    with chdir(tmp_path_factory.mktemp("tables")):
        sizes, colours = np.random.default_rng(0).uniform(0, 10, 200).round(2), ["red", "blue"] * 100
        rows = [(s, c, LARGE if s > 5 else SMALL, 1000 + 10 * s + 50 * (c == "red")) for s, c in zip(sizes, colours)]
        with open("train.csv", "w", newline="") as file:
            csv.writer(file).writerows([("size", "colour", "kind", "price"), *rows])
        for target, other in (("kind", "price"), ("price", "kind")):
            text = CONFIG.replace("$head$", HEADS[target])
            Path(f"{target}.cntk").write_text(f"target = {target} ; other = {other}\n{text}")
            assert run_command_line([f"configFile={target}.cntk"]) == 0
        return Path.cwd()


@pytest.fixture
def predict(folder, monkeypatch, capsys):
    """`predict(content, *arguments)` gives the content on standard input, and returns the standard output."""

    def run(content, *arguments, model="kind"):
        content = content.encode() if isinstance(content, str) else content
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        capsys.readouterr()
        assert run_command_line(["predict", str(folder / f"{model}.model"), *arguments]) == 0
        return capsys.readouterr().out

    return run


def parsed(text, separator=","):
    return list(csv.reader(io.StringIO(text), delimiter=separator))


def test_rows_come_back_in_order_and_unchanged(predict, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 300)
    monkeypatch.setattr(prediction, "FEATURE_BYTES_AT_ONCE", 200)
    rows = [f'"note {n},\n""x""", green , 0{1 + 8 * (n % 3 == 0)}.50' for n in range(60)]
    text = "".join(f"{line}\n" for line in ["note,colour,size", *rows, ",,"])
    header, *answered = parsed(output := predict(text))
    assert header == ["note", "colour", "size", "prediction", "probability"]
    assert [row[:3] for row in answered] == parsed(text)[1:] and all(f"\n{row}," in output for row in rows)
    assert [row[3] for row in answered[:-1]] == [LARGE, SMALL, SMALL] * 20
    assert all(0.5 <= float(row[4]) <= 1 for row in answered)


def test_the_answer_follows_the_file_and_takes_no_name_of_it(predict):
    header, row = parsed(predict("Prediction;size;colour;kind\nold;1,5;red;\n"), ";")
    assert header[4:] == ["prediction_2", "probability_2"]
    assert row[:5] == ["old", "1,5", "red", "", SMALL] and row[5].startswith("0,9")
    found = json.loads(predict("prediction,size,colour\nold,1.5,red\n", "--format", "jsonl"))
    probability = float(row[5].replace(",", "."))
    assert list(found.items()) == [
        *{"input_prediction": "old", "size": "1.5", "colour": "red"}.items(),
        *{"prediction": SMALL, "probability": probability}.items(),
    ]


def test_a_header_alone_gives_a_header(predict):
    assert predict("size,colour\n") == "size,colour,prediction,probability\n"
    assert predict("size,colour\n", model="price") == "size,colour,prediction\n"


def test_a_number_is_predicted_without_a_probability(predict):
    header, *rows = parsed(predict("size,colour\n2,red\n8,blue\n", model="price"))
    assert header == ["size", "colour", "prediction"]
    assert [float(row[2]) for row in rows] == pytest.approx([1070, 1080], abs=4)


def test_every_kind_of_table_gets_the_same_answers(folder, predict, tmp_path):
    columns = {"colour": ["red", None, "blue"], "size": [9.0, 0.5, None]}
    (path := tmp_path / "new.csv").write_text("colour,size\nred,9\n,0.5\nblue,NA\n")
    parquet.write_table(pa.table(columns), stored := tmp_path / "new.parquet")
    model = brainpy.load(folder / "kind.model")
    expected = [(row["prediction"], row["probability"]) for row in model.predict(path)]
    assert [label for label, _ in expected[:2]] == [LARGE, SMALL]
    dicts = [{"colour": "red", "size": 9}, {"size": "0.5"}, {"colour": "blue", "size": "?"}]
    arrays = {"colour": pa.array(columns["colour"]).dictionary_encode(), "size": np.float32([9, 0.5, np.nan])}
    for data in (str(path), stored, columns, arrays, dicts, iter(dicts), pa.table(columns)):
        assert [(row["prediction"], row["probability"]) for row in model.predict(data)] == expected
    assert [(row[2], float(row[3])) for row in parsed(predict(stored.read_bytes()))[1:]] == expected
    assert model.predict(dicts[0]) == [dicts[0] | dict(zip(("prediction", "probability"), expected[0]))]
    assert model.predict([]) == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"size": 1}], "no column named 'colour', which the model needs"),
        ({"size": [1, "two"], "colour": ["a", "b"]}, "row 2 of the table: in column 'size', 'two' is not a number"),
        ({"size": [1], "colour": ["a", "b"]}, "'colour' has 2 rows, but 'size' has 1"),
        ([[1, "red"]], "a row must be a dict"),
    ],
)
def test_mistakes_in_python(folder, data, message):
    with pytest.raises(brainpy.BrainpyError, match=message):
        brainpy.load(folder / "kind.model").predict(data)


def test_an_unseen_class_is_never_right(folder, cli):
    Path("test.csv").write_text('size,colour,kind\n9,red,"big, ""very"""\n9,red,huge\n1,red,tiny\n1,red,little\n')
    outcome = cli(f"configFile={folder}/kind.cntk", "command=Test", f"modelPath={folder}/kind.model")
    assert "errs = 50.000% * 4" in outcome.log
    assert "test.csv:3:7: warning: training had no class 'huge'; 2 such row(s) count as errors" in outcome.log


def test_scores_that_add_up_to_one_are_not_taken_for_probabilities(folder, tmp_path):
    head = "z = h + Constant (0.25) ; loss = CrossEntropyWithSoftmax (labels, z)"
    config = CONFIG.replace("$head$", head).replace("{labels.dim}", "{labels.dim, init = 'zero', initBias = 0.25}")
    config = config.replace("learningRate = 0.05", "learningRate = 1e-8").replace("train.csv", f"{folder}/train.csv")
    (tmp_path / "flat.cntk").write_text(f"target = kind ; other = price\n{config}")
    with chdir(tmp_path):
        brainpy.run("flat.cntk", maxEpochs=1)
        model = brainpy.load("kind.model")
    model.parameters["h.b"] = np.array([0.55, -0.05], np.float32)
    (answer,) = model.predict([{"size": 1, "colour": "red"}])
    assert answer["probability"] == pytest.approx(1 / (1 + np.exp(0.2 - 0.8)), abs=1e-4)
