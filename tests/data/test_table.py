"""TableReader: what becomes of each column, files as people save them, and reading piece by piece."""

import csv
import datetime
import io
import json
import logging

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from brainpy.config import load_config
from brainpy.data import InputSpec, open_reader
from brainpy.data.holdout import HoldoutOptions
from brainpy.data.preprocessing import Answers
from brainpy.data.readers.csv.table import CsvOptions
from brainpy.data.readers.table.cells import CellParser
from brainpy.data.readers.table.frames import ArrowFrame, stream_frames
from brainpy.data.readers.table.prediction import TablePredictor
from brainpy.errors import BrainpyError
from tests.data.support import messages, sweep, write

ROWS = 120
NAN = float("nan")


def as_csv(columns, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([columns, *zip(*columns.values())])
    return text.getvalue()


def cycle(*cells):
    return [cells[row % len(cells)] for row in range(ROWS)]


def opened(content, keys="", fitted=None):
    """A bound reader and its preprocessing. It trains unless it is given a `fitted` one."""
    write("a.csv", as_csv(content) if isinstance(content, dict) else content)
    target = "" if fitted or "target" in keys else "target = y"
    write("reader.cntk", f'reader = {{\nreaderType = "TableReader" ; file = "a.csv"\n{target}\n{keys}\n}}')
    block = load_config(["configFile=reader.cntk"]).block("reader")
    reader = open_reader(block, dtype=np.float64, seed=None, shuffle="never", training=not fitted)
    fitted = json_copy(fitted or reader.fit())
    reader.use(fitted)
    reader.bind([InputSpec(name, dim) for name, (dim,) in fitted.shapes.items()])
    return reader, fitted


def json_copy(fitted):
    return type(fitted)(**json.loads(json.dumps(vars(fitted), allow_nan=False)))


def rows_of(reader, name="features", epoch=0):
    return np.array(sweep(reader, name, 50, epoch))[:, 0]


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "brainpy")
    return caplog


MEASURED = [f"{row * 37 % 101}.5" for row in range(ROWS)]
KINDS = {
    "measured": (MEASURED, "numbers"),
    "flag": (cycle(0, 1, 1), "numbers"),
    "truth": (cycle("TRUE", "false", "False"), "numbers"),
    "stray word": ([*MEASURED[1:], "refused"], "numbers"),
    "money": (cycle("$1,200.50", "$35", "($7.25)"), "numbers"),
    "children": (cycle(0, 1, 2, "3+"), "categories"),
    "area": (cycle("02134", "90210", "10001"), "categories"),
    "ZipCode": (cycle(12345, 90210, 10001), "categories"),
    "ticked": (cycle("1", "", ""), "categories"),
    "day": ([datetime.date(2024, 1, 1) + datetime.timedelta(row) for row in range(ROWS)], "dates"),
    "constant": (cycle(7), None),
    "void": (cycle("", "NA", "?"), None),
    "number": ([row * 7 % ROWS + 1000 for row in range(ROWS)], None),
    "key": ([f"k{row}" for row in range(ROWS)], None),
    "remark": ([f'said "{row}",\nand left' for row in range(ROWS)], None),
    "y": (cycle("no", "yes"), None),
}


def test_columns_are_told_apart_and_the_log_says_how(logged, snapshot):
    _, fitted = opened({name: cells for name, (cells, _) in KINDS.items()}, "bins = 4 ; frequentValues = 2")
    found = {column["name"]: column["kind"] for column in fitted.state["columns"]}
    assert found == {name: kind for name, (_, kind) in KINDS.items() if kind}
    snapshot("table_log", "\n".join(logged.messages))


def test_declarations_win():
    columns = {name: KINDS[name][0] for name in ("flag", "area", "number", "measured", "y")}
    _, fitted = opened(columns, "categorical = flag ; numeric = (area : number) ; ignore = measured")
    assert [column["kind"] for column in fitted.state["columns"]] == ["categories", "numbers", "numbers"]


def test_features_are_as_documented():
    train = {"x": cycle(0, 10, 30, "NA"), "c": cycle("a", "a", "b"), "y": cycle("p", "q")}
    _, fitted = opened(train, "bins = 4 ; frequentValues = 1")
    reader, _ = opened("more,Y,C,x\n1,q,b,20\n1,p,new,\n1,other,A,0\n1,P,a,1e90\n", fitted=fitted)
    mean, deviation = np.mean([0, 10, 30]), np.std([0, 10, 30])
    expected = [
        # standardised, two bins, [other, 0, missing], [unknown, a, b]
        [(20 - mean) / deviation, 1, 0.5, 1, 0, 0, 0, 0, 1],
        [(10 - mean) / deviation, 1, 0, 0, 0, 1, 1, 0, 0],
        [-mean / deviation, 0, 0, 0, 1, 0, 1, 0, 0],
        [5, 1, 1, 1, 0, 0, 0, 1, 0],
    ]
    np.testing.assert_allclose(rows_of(reader), expected)
    assert rows_of(reader, "labels").tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]


def test_a_spike_takes_one_bin_and_an_outlier_does_no_harm():
    values = np.concatenate([np.zeros(900), np.arange(1.0, 100), [1e30]])
    reader, fitted = opened({"x": values, "y": np.arange(1000) % 2}, "bins = 10")
    (column,) = fitted.state["columns"]
    assert len(column["edges"]) >= 10 and np.diff(column["edges"][:-1]).max() <= 13
    assert column["deviation"] < 30 and np.abs(rows_of(reader)).max() == 5


def test_only_the_training_part_is_fitted():
    held = HoldoutOptions(validation_share=0.25).holds_out(np.arange(ROWS))
    columns = {"x": np.where(held, 1000, cycle(1, 2, 4)), "c": np.where(held, "z", cycle("a", "b")), "y": cycle(0, 1)}
    reader, fitted = opened(columns, "validationShare = 0.25 ; unknownRate = 1")
    x, c = fitted.state["columns"]
    assert x["mean"] == pytest.approx(columns["x"][~held].mean())
    assert sorted(c["categories"]) == ["a", "b"] and len(rows_of(reader.held_out)) == ROWS // 4


def test_a_rare_class_is_in_both_parts():
    held = HoldoutOptions(validation_share=0.25).holds_out(np.arange(ROWS))
    y = np.array(cycle("a", "b"), object)
    y[np.flatnonzero(held)[:3]] = ["once", "Twice", "twice"]
    y[np.flatnonzero(~held)[:3]] = ["kept", "split", "split"]
    reader, fitted = opened({"x": cycle(1, 2, 4), "y": y}, "validationShare = 0.25")
    assert [name.lower() for name in fitted.vocabularies["labels"]] == ["a", "b", "kept", "once", "split", "twice"]
    assert rows_of(reader, "labels").sum(axis=0)[2:].tolist() == [1, 1, 1, 1]
    assert rows_of(reader.held_out, "labels").sum(axis=0)[2:].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("names", [["features"], ["features", "labels"]])
def test_validation_only_reads_what_training_held_out(names):
    columns = {"x": np.arange(ROWS) + 0.5, "y": cycle(0, 1, "", 1, 0)}
    training, fitted = opened(columns, "validationShare = 0.25")
    reader, _ = opened(columns, "validationShare = 0.25 ; validationOnly = true", fitted)
    reader.bind([InputSpec(name, *fitted.shapes[name]) for name in names], only_these=True)
    assert rows_of(reader).tolist() == rows_of(training.held_out).tolist()


def test_unknown_is_trained_on_other_rows_in_each_sweep_but_never_in_validation():
    reader, _ = opened({"c": ["a", "b"] * 1000, "y": [0, 1] * 1000}, "validationShare = 0.2 ; unknownRate = 0.1")
    first, second, again = (rows_of(reader, epoch=epoch)[:, 0] for epoch in (0, 1, 0))
    assert first.mean() == pytest.approx(0.1, abs=0.03)
    assert (first != second).any() and (first == again).all()
    assert not rows_of(reader.held_out)[:, 0].any()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12", "1,000,000", "1,23,456"], [1234.5, 12, 1e6, 123456]),
        (["1.234,5", "1.234", "0,5", "-,5"], [1234.5, 1234, 0.5, -0.5]),
        (["1 234,5", "1\xa0000", "2'000"], [1234.5, 1000, 2000]),
        (["50,000", "950"], [50000, 950]),
        (["€ 5", "5 €", "-$5", "(5)", "−5", "5%", "+1E3"], [5, 5, -5, -5, -5, 0.05, 1000]),
        (["1", "", "n/a", "-", "inf", "#DIV/0!"], [1, NAN, NAN, NAN, NAN, NAN]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    parsed = CellParser().numbers(ArrowFrame(pa.table({"x": cells}), "t"), 0)
    np.testing.assert_array_equal(parsed.values, expected)
    assert not parsed.strays.any()


def test_a_month_is_its_first_day_and_a_time_zone_is_passed_over():
    cells = ["1970-02", "1970-01-02 12:00:00 UTC", "1970-01-02 12:00:00.5 +0100", "1/13/1970 6:00 PM EST", "1970-13"]
    parsed = CellParser().dates(ArrowFrame(pa.table({"x": cells}), "t"), 0)
    np.testing.assert_array_equal(parsed.values, [31, 1.5, 1.5, 12.75, NAN])


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M", "%Y/%m/%dT%H:%M:%SZ", "%d.%m.%Y %R", "%m/%d/%y %I:%M %p", "%d-%b-%y %R", "%B %d, %Y %R"]
)
def test_dates_as_people_write_them(form):
    epoch = datetime.datetime(1970, 1, 1)
    times = [epoch + datetime.timedelta(days=101 * step, minutes=67 * step) for step in range(200)]
    parsed = CellParser().dates(ArrowFrame(pa.table({"x": [time.strftime(form) for time in times]}), "t"), 0)
    np.testing.assert_allclose(parsed.values, [(time - epoch) / datetime.timedelta(1) for time in times])


PLAIN = {"size m": cycle(1.5, 1.234, 2500.0, ""), "kind": cycle("a b", "c;d", "é"), "y": cycle(2, 10)}


def as_parquet(columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, row_group_size=50)
    return file.getvalue()


SAVED = {
    "windows": "\ufeff" + as_csv(PLAIN).replace("\n", "\r\n"),
    "german": as_csv(PLAIN | {"size m": cycle("1,5", "1,234", "2.500", "")}, ";"),
    "tabs": as_csv(PLAIN, "\t"),
    "bars": as_csv(PLAIN, "|"),
    "titled": "Export,,\n\n" + as_csv(PLAIN) + ",,\n\n",
    "padded": as_csv(PLAIN).replace(",", " , "),
    "respelt": as_csv({"y": cycle("2.0", "10.0"), "KIND": cycle("A B", "c;d", "e\u0301"), "Size  M": PLAIN["size m"]}),
    "parquet": as_parquet(PLAIN | {"size m": cycle(1.5, 1.234, 2500.0, None), "list": cycle([1], [])}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_is_saved(name):
    plain, fitted = opened(PLAIN, "unknownRate = 0")
    expected = [rows_of(plain, stream) for stream in fitted.shapes]
    assert fitted.vocabularies == {"labels": ["2", "10"]}
    reader, _ = opened(SAVED[name], fitted=fitted)
    for stream, rows in zip(fitted.shapes, expected):
        np.testing.assert_array_equal(rows_of(reader, stream), rows)
    if name not in ("respelt", "parquet"):
        np.testing.assert_array_equal(rows_of(opened(SAVED[name], "unknownRate = 0")[0]), expected[0])


def test_a_target_with_fractions_is_a_number():
    reader, fitted = opened({"x": cycle(1, 2), "y": cycle(0.5, 2, -3)})
    assert not fitted.vocabularies and rows_of(reader, "labels")[:3].tolist() == [[0.5], [2], [-3]]


def test_rows_without_a_target_are_left_out_aloud(logged):
    reader, _ = opened({"x": cycle(1, 2, 3), "y": cycle("a", "b", "a", "")})
    assert reader.sweep_samples == 90
    assert "a.csv:5:3: warning: 30 of the 120 rows have no 'y', and are left out" in logged.text


def test_without_a_header_the_target_may_still_be_left_out():
    _, fitted = opened("a,1,u\nb,2,v\n" * 30, "header = false ; target = 0")
    predictor = TablePredictor(fitted, ["features"], np.dtype(np.float32))
    whole, bare = (next(predictor.read(io.BytesIO(text), "t")) for text in (b"a,2,v\n", b"2,v\n"))
    np.testing.assert_array_equal(*(each.minibatch.streams["features"].samples for each in (whole, bare)))
    assert bytes(bare.annotated(Answers(np.ones(1), np.ones(1), None))) == b"2,v,b\n"


def test_messages(snapshot):
    good = {"x": cycle(1, 2, 3), "y": cycle("a", "b")}
    fitted = opened(good)[1]
    cases = {
        "target misspelt": (good, "target = yy"),
        "declared twice": (good, "numeric = x ; ignore = x"),
        "declared numeric": (good | {"x": cycle(1, "one")}, "numeric = x"),
        "no header": ("1,2,0\n3,4,1\n", "target = 2"),
        "no rows": ("x,y\n",),
        "short row": ("x,y\n1,a\n2\n",),
        "open quote": ('x,y\n1,"a\n2,b\n',),
        "one class": (good | {"y": cycle("a")},),
        "ids as classes": (good | {"y": KINDS["key"][0]},),
        "NA as a class": (good | {"y": cycle("EU", "NA", "AS")},),
        "word in a numeric target": (good, 'task = "regression"'),
        "nothing to learn from": (good | {"x": cycle(1)},),
        "thousands or decimals": (as_csv(good | {"x": cycle("1,234", "5")}, ";"),),
        "day or month": (good | {"x": cycle("01/02/2024", "03/04/2024")},),
        "damaged Parquet": (b"PAR1 and no more",),
        "test lacks a column": ("xx,y\n1,a\n", "", fitted),
        "test has a word": ("x,y\n1,a\ntwo,b\n", "", fitted),
        "test has other classes": ("x,y\n1,a.\n2,b.\n", "", fitted),
        "test has no targets": ("x,y\n1,\n2,\n", "", fitted),
        "test names another target": (good, "target = x", fitted),
    }
    text = messages(cases, opened)
    snapshot("table_messages", "\n".join(line.partition(" as Parquet: ")[0] for line in text.split("\n")))


class Trickle(io.BytesIO):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, content, size):
        super().__init__(content)
        self.size = size

    def read1(self, size):
        return self.read(self.size)

    def seekable(self):
        return False


CELLS = st.text('ab,;" \n5é', max_size=5)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.sampled_from(",;\t"), st.integers(1, 40))
def test_pieces_of_a_pipe_give_every_row_back_as_it_came(rows, separator, size):
    text = as_csv({"one": [row[0] for row in rows], "two": [row[1] for row in rows]}, separator)
    frames = list(stream_frames(Trickle(f"Title\n{text}".encode(), size), "t", CsvOptions(), ["two"]))
    lines = [frames[0].lines()[0], *(line for frame in frames for line in frame.lines()[1].to_pylist())]
    assert "".join(f"{line}\n" for line in lines) == text
    assert [cell for frame in frames for cell in frame.cells(1).to_pylist()] == [row[1].strip() for row in rows]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_without_a_header_no_row_of_a_later_piece_is_taken_for_a_title(size):
    rows = ["1,a,2", ",b,", "3,c,4", ",,", ",|d e,", "5,f,6"] * 3
    text = "\n".join([*rows[:4], "", *rows[4:], ""]).encode()
    frames = list(stream_frames(Trickle(text, size), "t", CsvOptions(header=False), ["0", "1"]))
    assert [frame.lines()[0] for frame in frames] == [None] * len(frames)
    assert [line for frame in frames for line in frame.lines()[1].to_pylist()] == rows
    assert [cell for frame in frames for cell in frame.cells(1).to_pylist()] == [row.split(",")[1] for row in rows]


@pytest.mark.parametrize("size", [1, 12])
def test_without_a_header_a_later_piece_must_be_as_wide_as_the_first(size):
    with pytest.raises(BrainpyError, match="t:3:1: error: this row has 2 columns"):
        list(stream_frames(Trickle(b"1,a,2\n3,b,4\n5,c\n", size), "t", CsvOptions(header=False), []))


def test_a_bad_line_in_a_later_piece_has_its_number():
    text = 'x,y\n1,"a\nb"\n' + "1,a\n" * 70 + "1,a,b\n"
    with pytest.raises(BrainpyError, match="t:74:1: error: this row has 3 columns"):
        list(stream_frames(Trickle(text.encode(), 100), "t", CsvOptions(), ["x"]))


def test_parquet_is_read_from_a_pipe():
    (frame,) = stream_frames(Trickle(as_parquet({"x": [1, None], "t": ['a,"', "b"]}), 9), "t", CsvOptions(), ["x"])
    assert frame.lines()[1].to_pylist() == ['1,"a,"""', ",b"]
