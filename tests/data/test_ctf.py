import logging
import random
from pathlib import Path

import numpy as np
import pytest

from brainpy.data import InputSpec, threads
from brainpy.data.readers.ctf import blocks
from brainpy.data.readers.numbers import leading_integers, uint64_view
from brainpy.errors import BrainpyError
from tests.data import naive
from tests.data.support import bound, keys, messages, sweep, write

STREAMS = """readerType = "CNTKTextFormatReader" ; file = "d.ctf"
input = {
    x = { dim = 2 ; format = "dense" }
    y = { dim = 3 ; format = "sparse" }
}"""
CLEAN = "4 |x 1 -2.5 |y 1:1\n4 |x 0.5 30 |y 0:2 2:3\n9 |x 5 6 |y\n"


def opened(content, settings="", inputs=None, **more):
    write("d.ctf", content)
    return bound(f"{STREAMS}\n{settings}", inputs or {"x": 2, "y": 3}, **more)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t").rstrip(),
        CLEAN.replace(" ", "  \t ").replace("\n", "  \n"),
        CLEAN.replace(" |", "|"),
        "\n \t\n" + CLEAN.replace("\n", "\n\n"),
        "|# made for a test\n" + CLEAN.replace("\n", " |# é |#x 7 7\n  |# more\n"),
        "# made for a test |x 1\n" + CLEAN,
        CLEAN.replace("0.5", ".5").replace("30", "3.e1").replace(" 1 ", " +1. "),
        CLEAN.replace("\n4 ", "\n").replace("9 ", "9 |# the id alone\n"),
        "2 |# no data\n" + CLEAN.replace("9 ", "".join(f"{n} |# no data\n" for n in range(10, 40)) + "9 ") + "3 |# end",
        CLEAN.replace("|y", "|xx not read |y").replace("0:2 2:3", "2:3 00:2"),
    ],
)
def test_ways_to_save_a_file_give_the_clean_result(content, either_way):
    reader = opened(content)
    assert sweep(reader, "x") == [[[1, -2.5], [0.5, 30]], [[5, 6]]]
    assert sweep(reader, "y") == [[[0, 1, 0], [2, 0, 3]], [[0, 0, 0]]]
    assert keys(reader) == [[4, 9]]


def test_lines_without_ids_are_numbered_as_if_blank_lines_were_absent(either_way):
    reader = opened("|x 1 1 |y\n\n|x 2 2 |y\n|# note\n|x 3 3 |y\n" * 9, "chunkSizeInBytes = 30")
    assert keys(reader, size=99) == [list(range(27))]
    assert keys(opened(CLEAN, "skipSequenceIds = true")) == [[0, 1, 2]]


def random_file(choose, streams, bad_share):
    numbers = ["0", "7", "12", "-3", "+4", "0.25", "-.5", "6.", "1e3", "2.5E-3", "123456789.125", "007"]
    bad = ["oops", "nan", "-inf", "1e999", "1,5", "-", "1:", ":1", "1:2:3", "9:1", "0:1 0:2", "1 1 1 1", "é"]
    has_ids, lines = choose.random() < 0.7, []
    for _ in range(choose.randint(1, 12)):
        key = choose.choice([choose.randrange(4), choose.randrange(10**19)])
        for step in range(choose.randint(1, 4) if has_ids else 1):
            fields = ["# a |#b c", "other 1 x"][: choose.randrange(3)]
            for number, (name, (dim, sparse)) in enumerate(streams.items()):
                indices = choose.sample(range(dim), choose.randint(0, dim)) if sparse else range(dim)
                values = [(f"{index}:" if sparse else "") + choose.choice(numbers) for index in indices]
                if choose.random() < bad_share:
                    values[:1] = [choose.choice(bad)]
                if step == 0 or number == 0 or choose.random() < 0.7:
                    fields.append(choose.choice([" ", "\t", "  "]).join([name, *values]))
            choose.shuffle(fields)
            head = str(key) if has_ids and (step == 0 or choose.random() < 0.7) else ""
            lines.append(head + "".join(choose.choice(["|", " |", "\t\t|"]) + field for field in fields))
            lines += ["", "|# remark"][: choose.choice([0, 0, 0, 1, 2])]
    return choose.choice(["\n", "\r\n"]).join(lines)


def test_random_files_read_as_a_naive_parser_reads_them(either_way):
    outcomes = set()
    for seed in range(80):
        choose = random.Random(seed)
        names = choose.sample(["a", "ab", "a_name_of_16_chr", "a_name_of_16_chrs", "größe"], choose.randint(1, 3))
        streams = {name: (choose.randint(1, 3), choose.random() < 0.5) for name in names}
        text, max_errors = random_file(choose, streams, choose.choice([0, 0.05])), choose.choice([0, 2, 3, 99])
        write("d.ctf", text)
        blocks = "".join(
            f's{number} = {{ alias = "{name}" ; dim = {dim} ; format = {"sparse" if sparse else "dense"} }}\n'
            for number, (name, (dim, sparse)) in enumerate(streams.items())
        )
        settings = f"readerType = CNTKTextFormatReader ; file = d.ctf ; chunkSizeInBytes = 150 ; input = {{{blocks}}}"

        def read(settings=f"{settings} ; maxErrors = {max_errors}", streams=streams):
            reader = bound(settings, {f"s{n}": dim for n, (dim, _) in enumerate(streams.values())}, dtype=np.float64)
            reader.validate()
            return reader

        try:
            expected = naive.parse(text, streams, max_errors)
        except naive.Refused:
            with pytest.raises(BrainpyError) as caught:
                read()
            assert caught.value.span.path == "d.ctf"
            outcomes.add("refused")
            continue
        reader = read()
        assert keys(reader, size=999) == [[key for key, _, _ in expected]]
        assert reader.sweep_samples == sum(length for _, length, _ in expected)
        for number, name in enumerate(streams):
            assert sweep(reader, f"s{number}") == [samples[name] for _, _, samples in expected]
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_blocks_parsed_in_threads_keep_their_order(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    assert sweep(opened("".join(f"|x {n} 0.5 |y\n" for n in range(300))), "x") == [[[n, 0.5]] for n in range(300)]


def test_short_whole_numbers_among_others():
    texts = [*map(str, range(1200)), "007", "-5", "+5", "1.5", "5.", ".5", "1e2", "12e1", "0"]
    write("d.ctf", "|x " + " ".join(texts))
    settings = "readerType = CNTKTextFormatReader ; file = d.ctf ; input = { x = { dim = 1209 ; format = dense } }"
    assert sweep(bound(settings, {"x": 1209}), "x") == [[list(map(float, texts))]]


def test_an_id_of_64_bits_is_written_as_it_was_read(cli):
    ids = [2**64 - 1, 10**19, 2**63, 7]
    write("d.ctf", "".join(f"{each:020} |x 1 2\n" for each in ids))
    write(
        "c.cntk",
        f"""command = W ; W = {{
            action = write ; outputPath = out ; writeSequenceKey = true ; format = {{ sequencePrologue = "%k\\s" }}
            BrainScriptNetworkBuilder = {{ x = Input {{2}} ; z = Pass (x) ; outputNodes = (z) }}
            reader = {{ {STREAMS} }}
        }}""",
    )
    assert cli("c.cntk").status == 0
    assert [int(line.split()[0]) for line in Path("out.z").read_text().splitlines()] == ids


@pytest.mark.parametrize("key", [2**64, 2**64 + 10**19, 2 * 10**19 - 1, 10**20 - 1, 10**20])
def test_an_id_past_64_bits_is_refused(key):
    with pytest.raises(BrainpyError, match=r"d.ctf:2:1: error: a sequence id has at most 20 digits and 64 bits"):
        opened(f"0 |x 1 2 |y\n{key} |x 1 2 |y\n")


def test_whole_numbers_of_every_length():
    texts = [str(2**64 - 1)[:length] for length in range(21)]
    text = np.frombuffer(b"".join(each.encode().ljust(32, b":") for each in texts), np.uint8)
    values, counts = leading_integers(uint64_view(text), np.arange(21) * 32)
    assert values.tolist() == [int(each or 0) for each in texts]
    assert counts.tolist() == list(range(21))


BAD_FILES = {
    "index past dim": ("|x 1 2 |y 0:1\n|x 1 2 |y 3:1\n|x 1 2 |y 41:1\n",),
    "index beyond 32 bits": ("|x 1 2 |y 4294967297:1\n",),
    "dense too short": ("|x 1 2 |y\n|x 1.5 |y\n",),
    "dense too long": ("|x 1 2 3 4 |y\n",),
    "class number in a dense stream": ("|x 1 |y\n",),
    "sparse given as dense": ("|x 0:1 1:2 |y\n",),
    "dense given as sparse": ("|x 1 2 |y 0 1 0\n",),
    "class number in a sparse stream": ("|x 1 2 |y 2\n",),
    "repeated index": ("|x 1 2 |y 1:1 0:1 1:1\n",),
    "negative index": ("|x 1 2 |y -1:1\n",),
    "no value": ("|x 1 2 |y 1:",),
    "nan": ("|# größe\n|# é |x 1 NaN |y\n",),
    "too large": ("|x 1 1e999 |y\n",),
    "too large for single precision": ("|x 1 2 |y\n|x 3 4 |y 0:1 1:-1e44\n",),
    "first line without an id": ("|x 1 2 |y\n" * 20 + "1 |x 1 2 |y\n1 |x 1 2 |y\n",),
    "decimal comma": ("|x 1,5 2 |y\n",),
    "comment without a bar": ("|x 1 2 # two |y\n",),
    "stream twice": ("|x 1 2 |y |x 3 4\n",),
    "stream not in the file": ("|features 1 2 |y\n",),
    "other letter case": ("|X 1 2 |y\n",),
    "stream missing on a line": ("|x 1 2 |y\n|x 1 2\n",),
    "stream missing in a sequence": ("1 |x 1 2 |y\n2 |x 1 2\n2 |x 1 2\n",),
    "line of other streams": ("1 |x 1 2 |y\n1 |xx 1 2\n",),
    "streams on alternate lines": ("1 |x 1 2\n1 |y 0:1\n",),
    "title": ("My data\n1 |x 1 2 |y\n",),
    "cut off after the id": ("1 |x 1 2 |y\n1",),
    "bare CR": ("|x 1 2 |y\r|x 1 2 |y\r",),
    "csv": ("a,b,label\n1,2,0\n",),
    "utf-16": ("|x 1 2 |y\n".encode("utf-16"),),
    "utf-16 without a mark": ("|x 1 2 |y\n".encode("utf-16-le"),),
    "empty": ("",),
    "comments alone": ("\n|# nothing\n",),
    "past maxErrors": ("1 |x 1 2 |y\n1 |x a 2 |y\n1 |x b 2 |y\n", "maxErrors = 1"),
    "no sample left": ("|x 1 2 |y\n|x a 2 |y\n", "maxErrors = 9"),
    "frameMode": (CLEAN, "frameMode = true"),
    "unequal lengths": (CLEAN + "5 |x 1 1 |y\n5 |x 1 1\n", "", [InputSpec("y", 3), InputSpec("x", 2)]),
    "input without a stream": (CLEAN, "", {"x": 2, "Y": 3}),
    "other dim": (CLEAN, "", {"x": 5}),
    "dense stream for a sparse input": (CLEAN, "", [InputSpec("x", 2, sparse=True)]),
    "truncated in the plain form": (CLEAN, "truncated = true"),
    "randomize = auto": (CLEAN, "randomize = auto"),
    "missing file": (CLEAN, "file = nowhere.ctf"),
    "folder": (CLEAN, 'file = "."'),
    "misspelt reader": (CLEAN, "readerType = CNTKTextReader"),
    "old Kaldi reader": (CLEAN, "readerType = KaldiReader"),
    "sparse reader": (CLEAN, "readerType = LibSVMBinaryReader"),
}


def test_messages(snapshot, either_way):
    snapshot("ctf", messages(BAD_FILES, lambda *case: opened(*case, shuffle="config").validate()))


def test_a_bad_line_far_down_has_its_own_number(either_way):
    with pytest.raises(BrainpyError) as caught:
        sweep(opened("|x 1 2 |y\n\n" * 200 + "|x 1 z |y\n", "chunkSizeInBytes = 500"), "x")
    assert (caught.value.span.line, caught.value.span.column) == (401, 6)


def test_one_bad_line_costs_three_errors_and_is_reported(either_way, caplog):
    write("d.ctf", "0 |x 1\n0 |x oops\n0 |x 3\n")
    settings = "readerType = CNTKTextFormatReader ; file = d.ctf ; input = { x = { dim = 1 ; format = dense } }"
    with pytest.raises(BrainpyError, match="maxErrors = 2"):
        bound(f"{settings} ; maxErrors = 2", {"x": 1})
    with caplog.at_level(logging.WARNING, "brainpy"):
        assert sweep(bound(f"{settings} ; maxErrors = 3", {"x": 1}), "x") == [[[1], [3]]]
    assert caplog.text.count("d.ctf:2:6: warning") == 1


def test_double_precision_holds_larger_values(either_way):
    assert sweep(opened("|x 3 4 |y 0:1 1:-1e44\n", dtype=np.float64), "y") == [[[1, -1e44, 0]]]


def test_write_needs_no_labels():
    for content in ("|x 1 2\n", "|x 1 2 |y unknown\n"):
        assert sweep(opened(content, inputs={"x": 2}, only_these=True), "x") == [[[1, 2]]]
    with pytest.raises(BrainpyError, match=r"no stream \|y"):
        opened("|x 1 2\n", inputs={"x": 2})


def test_defines_mb_size_counts_one_stream(either_way):
    write("d.ctf", "1 |x 1 1 |y\n1 |x 1 1\n1 |x 1 1\n3 |x 3 3 |y\n3 |x 3 3\n4 |x 4 4 |y\n")
    reader = bound(STREAMS.replace('"sparse"', "sparse ; definesMBSize = true"), {"x": 2, "y": 3})
    assert keys(reader, size=2) == [[1, 3], [4]]
    assert [reader.samples_in(minibatch) for minibatch in reader.minibatches(0, 0, 2)] == [2, 1]
    assert [len(sequence) for sequence in sweep(reader, "x")] == [3, 2, 1]


def test_defines_mb_size_drops_no_sequence(either_way):
    write("d.ctf", "1 |x 1 1 |y\n2 |x 2 2\n3 |x 3 3 |y\n")
    settings = STREAMS.replace('"sparse"', "sparse ; definesMBSize = true")
    with pytest.raises(BrainpyError, match=r"sequence 2 has no sample of \|y"):
        bound(settings, {"x": 2, "y": 3})
    assert sweep(bound(settings, {"x": 2}, only_these=True), "x") == [[[1, 1]], [[2, 2]], [[3, 3]]]


def test_a_small_file_is_parsed_once_until_it_changes(monkeypatch):
    parses, parse = [], blocks.parse_lines
    monkeypatch.setattr(blocks, "parse_lines", lambda *arguments: parses.append(1) or parse(*arguments))
    reader, inputs = opened(CLEAN), [InputSpec("x", 2, axis="x"), InputSpec("y", 3, axis="y")]
    before = reader.fingerprint()
    reader.bind(inputs)
    reader.validate()
    assert sweep(reader, "x", epoch=0) == sweep(reader, "x", epoch=5)
    assert len(parses) == 1
    write("d.ctf", "|x 8 9 |y\n")
    reader.bind(inputs)
    assert sweep(reader, "x") == [[[8, 9]]]
    assert reader.fingerprint() != before


@pytest.mark.parametrize("either_way", ["paged"], indirect=True)
def test_a_large_file_that_changes_is_noticed(either_way):
    reader = opened(CLEAN * 20, "chunkSizeInBytes = 200")
    write("d.ctf", CLEAN)
    with pytest.raises(BrainpyError, match="changed while it was being read"):
        sweep(reader, "x")


def test_paths_with_backslashes_spaces_and_accents(tmp_path):
    (tmp_path / "my données").mkdir()
    write("my données/d.ctf", CLEAN)
    assert keys(bound(f'{STREAMS}\nfile = "my données\\d.ctf"', {"x": 2})) == [[4, 9]]


def test_a_second_name_for_an_input_is_shown(cli):
    write("d.ctf", CLEAN)
    builder = "BrainScriptNetworkBuilder = {\nx = Input {2}\nxAgain = x\nz = Pass (x) ; outputNodes = (z) }"
    write("c.cntk", f"command = W\nW = {{ action = write ; outputPath = r\nreader = {{ {STREAMS} }}\n{builder} }}")
    log = cli("check", "c.cntk").log
    assert "| xAgain = x" in log and "a second name renames the input 'x'" in log
