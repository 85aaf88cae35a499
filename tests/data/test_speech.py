"""HTK and Kaldi files, against frames and labels that are stacked and counted here one at a time."""

import ctypes
import pickle
import platform
import struct
import tracemalloc
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from brainpy.config import load_config
from brainpy.data import InputSpec, open_reader, registry, source
from brainpy.data.order import CLibraryRandom
from brainpy.data.readers.speech import htk
from brainpy.data.readers.speech import source as speech
from brainpy.errors import BrainpyError
from tests.data.support import bound, dense, keys, messages, sweep, write

X = 'x = { dim = 2 ; scpFile = "x.scp" }'
Y = 'y = { labelDim = 3 ; mlfFile = "y.mlf" ; labelMappingFile = "states" }'
HTK = f'readerType = "HTKMLFReader"\n{X}\n{Y}'
KALDI = """readerType = "Kaldi2Reader"
x = { dim = 2 ; scpFile = "counts" ; rx = "feats" ; featureTransform = NO_FEATURE_TRANSFORM }
y = { labelDim = 3 ; mlfFile = "labels" }"""
INPUTS = {"x": 2, "y": 3}
STATES = ["sil", "a[2]", "é"]


def deserializers(*blocks):
    parts = (
        f'{{ type = "HTK{"MLF" if "mlf" in each else "Feature"}Deserializer" ; input = {{ {each} }} }}'
        for each in blocks
    )
    return f"deserializers = ({' : '.join(parts)})"


def corpus(rng, count=6, longest=9):
    """Write utterances in every form that the formats allow, and return their frames and classes."""
    frames = [rng.integers(-99, 99, (n, 2)).astype("f4") for n in rng.integers(1, longest + 1, count)]
    classes = [rng.integers(3, size=len(each)) for each in frames]
    scp, mlf, end = [], ["#!MLF!#"], ["\n", "\r\n", " \n\n"][rng.integers(3)]
    for number, (values, labels) in enumerate(zip(frames, classes)):
        order, before = "<>"[rng.integers(2)], int(rng.integers(3))
        padded = np.concatenate([np.full((before, 2), 7), values])
        if rng.integers(2):
            body = (
                np.array([[4, 2], [1, 3]], order + "f4").tobytes()
                + (padded * [4, 2] - [1, 3]).astype(order + "i2").tobytes()
            )
            header = struct.pack(order + "iIHH", len(padded) + 4, 100000, 4, 9 | 0x400)
        else:
            header, body = struct.pack(order + "iIHH", len(padded), 100000, 8, 9), padded.astype(order + "f4").tobytes()
        write(f"u{number}.htk", header + body)
        scp.append(f"u{number}.fb=.../u{number}.htk[{before},{len(padded) - 1}]" if before else f"u{number}.htk")
        unit = [1, 100000][rng.integers(2)]
        mlf += [
            f'"*/u{number}.lab"',
            *(f"{t * unit}\t{(t + 1) * unit} {STATES[c]} -1.5" for t, c in enumerate(labels)),
            ".",
        ]
    for name, lines in {"x.scp": scp, "y.mlf": mlf, "states": STATES}.items():
        write(name, "\ufeff" * rng.integers(2) + end.join(lines))
    return frames, classes


def stacked(frames, left, right):
    last = len(frames) - 1
    return [
        [v for at in range(t - left, t + right + 1) for v in frames[min(max(at, 0), last)]] for t in range(last + 1)
    ]


def one_hot(classes):
    return [np.eye(3)[each].tolist() for each in classes]


@pytest.fixture(params=["kept", "paged"])
def small_chunks(request, monkeypatch):
    monkeypatch.setattr(speech, "CHUNK_FRAMES", 12)
    if request.param == "paged":
        monkeypatch.setattr(source, "MAX_KEPT_FILE_BYTES", 0)


@pytest.mark.parametrize("seed", range(6))
def test_every_mode_gives_each_frame_once_with_its_neighbours_and_label(seed, small_chunks):
    rng = np.random.default_rng(seed)
    (frames, classes), (left, right) = corpus(rng, count=14), rng.integers(3, size=2).tolist()
    settings = HTK.replace("dim = 2", f"dim = 2 ; contextWindow = {left}:{right}")
    inputs, windows = {"x": 2 * (left + 1 + right), "y": 3}, [stacked(each.tolist(), left, right) for each in frames]
    in_order = bound(settings, inputs)
    assert (sweep(in_order, "x"), sweep(in_order, "y")) == (windows, one_hot(classes))
    expected = sorted(x + y for xs, ys in zip(windows, one_hot(classes)) for x, y in zip(xs, ys))
    rows = "frameMode = false ; nbruttsineachrecurrentiter = 3"
    for mode in ("", "randomize = 40", rows, f"{rows} ; truncated = true ; randomize = 40"):
        minibatches = list(bound(f"{settings}\n{mode}", inputs, shuffle="config").minibatches(1, 0, 4))
        found = np.concatenate(
            [np.hstack([dense(each.streams[name].samples) for name in "xy"]) for each in minibatches]
        )
        assert sorted(found.tolist()) == expected


def test_validation_keeps_the_short_minibatch_that_training_drops():
    corpus(np.random.default_rng(0), count=14)
    write("reader.cntk", f"reader = {{\n{HTK}\nminibatchMode = full ; validationShare = 0.5\n}}")
    block = load_config(["reader.cntk"]).block("reader")
    reader = open_reader(block, dtype=np.float32, seed=None, shuffle="config", training=True)
    reader.bind([InputSpec("x", 2)])
    size = min(reader.sweep_samples, reader.held_out.sweep_samples) - 3
    assert len(sweep(reader, "x", size)) == size
    assert len(sweep(reader.held_out, "x", size)) == reader.held_out.sweep_samples


def test_damaged_files_give_the_same_data_or_a_message():
    rng = np.random.default_rng(0)
    corpus(rng)
    for _ in range(150):
        path = Path(rng.choice(["x.scp", "y.mlf", "states", "u1.htk"]))
        whole = path.read_bytes()
        at = rng.integers(len(whole))
        path.write_bytes(whole[:at] + (bytes([rng.integers(256)]) + whole[at + 1 :]) * rng.integers(2))
        try:
            reader = bound(HTK, INPUTS, shuffle="config")
            assert len(sweep(reader, "x")) == len(sweep(reader, "y")) == reader.sweep_samples
        except BrainpyError as error:
            assert error.span
        path.write_bytes(whole)


def test_memory_is_that_of_the_window_and_not_of_the_corpus(monkeypatch):
    monkeypatch.setattr(speech, "CHUNK_FRAMES", 900)
    monkeypatch.setattr(source, "MAX_KEPT_FILE_BYTES", 0)
    monkeypatch.setattr(registry, "DEFAULT_WINDOW_BYTES", 3 << 20)
    monkeypatch.setattr("brainpy.data.reader.BYTES_FETCHED_AT_ONCE", 1 << 17)
    frames = np.arange(60_000, dtype="f4")[:, None].repeat(128, axis=1)
    write("x.htk", htk.encode(frames))
    write("x.scp", "".join(f"u{at}=x.htk[{at},{at + 99}]\n" for at in range(0, len(frames), 100)))
    tracemalloc.start()
    reader = bound('readerType = "HTKMLFReader" ; x = { dim = 128 ; scpFile = "x.scp" }', {"x": 128}, shuffle="config")
    order = np.concatenate([each.streams["x"].samples[:, 0].copy() for each in reader.minibatches(0, 0, 256)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (np.sort(order) == frames[:, 0]).all() and (np.diff(order) == 1).mean() < 0.01
    assert peak < frames.nbytes / 4


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is compared with glibc itself")
def test_the_default_shuffle_draws_from_glibc():
    libc = ctypes.CDLL(None)
    libc.srand(8)
    words = [ctypes.c_int32(libc.rand() * (2**31 - 1) + libc.rand()).value % 2**64 for _ in range(50)]
    generator = CLibraryRandom(7)
    assert [*generator.words(20).tolist(), *generator.words(30).tolist()] == words


def test_features_join_ctf_labels_by_numeric_keys():
    write("x.htk", htk.encode(np.arange(10).reshape(5, 2)))
    write("x.scp", "7=x.htk[0,2]\n3=x.htk[3,4]")
    write("y.ctf", "3 |y 1:1\n7 |y 2:1\n")
    ctf = '{ type = "CNTKTextFormatDeserializer" ; file = "y.ctf" ; input = { y = { dim = 3 ; format = "sparse" } } }'
    reader = bound(f"{deserializers(X)[:-1]} : {ctf})", INPUTS)
    assert (keys(reader), sweep(reader, "y")) == ([[7, 3]], one_hot([[2], [1]]))


def small_corpus():
    write("x.htk", htk.encode(np.arange(10).reshape(5, 2)))
    write("x.scp", "a.fb=x.htk[0,2]\nb.fb=x.htk[3,4]\n")
    write("y.mlf", '#!MLF!#\n"a.lab"\n0 3 sil\n.\n"b.lab"\n0 2 é\n.\n')
    write("states", "\n".join(STATES))
    kaldiio.save_ark("x.ark", {"a": np.ones((3, 2), "f4"), "b": np.ones((2, 2), "f4")}, scp="k.scp")
    write("counts", "a 3\nb 2\n")
    write("feats", "scp:k.scp\n")
    write("labels", "ark:y.post\n")
    write("y.post", "a [ 0 1 ] [ 1 1 ] [ 2 1 ]\nb [ 2 1 ] [ 0 1 ]\n")


MISTAKES = {
    "cut features": (HTK, "x.htk", htk.encode(np.zeros((5, 2)))[:-3]),
    "not features": (HTK, "x.htk", b"RIFF....WAVEfmt ...."),
    "NaN": (HTK, "x.htk", htk.encode(np.array([[0, 0]] * 4 + [[0, np.nan]]))),
    "range past the end": (HTK, "x.scp", "a=x.htk[0,2]\nb=x.htk[3,5]"),
    "cut list": (HTK, "x.scp", "a=x.htk[0,2]\nb=x.htk[3,"),
    "cut labels": (HTK, "y.mlf", '#!MLF!#\n"a.lab"\n0 3 sil\n.\n"b.lab"\n0 1 sil\n'),
    "gap": (HTK, "y.mlf", '#!MLF!#\n"a.lab"\n0 1 sil\n2 3 sil\n.\n'),
    "unknown label": (HTK, "y.mlf", '#!MLF!#\n"a.lab"\n0 3 SIL\n.\n'),
    "other keys": (HTK, "y.mlf", '#!MLF!#\n"dir/a.lab"\n0 3 sil\n.\n'),
    "too many classes": (HTK, "states", "x\nsil\ny\né"),
    "wrong dim": (HTK.replace("dim = 2", "dim = 4"), "other", ""),
    "unpaired lists": (HTK + '\nz = { dim = 2 ; scpFile = "z.scp" }', "z.scp", "x.htk"),
    "short labels": (f"frameMode = true ; {deserializers(X, Y)}", "x.scp", "a=x.htk[0,3]\nb=x.htk[3,4]"),
    "two streams in a deserializer": (deserializers(f"{X} ; {X.replace('x =', 'z =')}"), "other", ""),
    "truncated frames": (HTK + "\ntruncated = true", "other", ""),
    "lattices": (HTK + '\nlattices = { denlatTocFile = "a.toc" }', "other", ""),
    "pipe in the specifier": (KALDI, "feats", "ark:touch ran |\n"),
    "pipe in the config": (KALDI.replace('"feats"', '"ark:touch ran |"'), "other", ""),
    "pipe in the script": (KALDI, "k.scp", "a touch ran |\n"),
    "pickle": (KALDI.replace('"feats"', '"ark:x.ark"'), "x.ark", b"a PKL" + pickle.dumps(np.ones((3, 2)))),
    "cut archive": (KALDI, "x.ark", b"a \0BFM \4\3\0\0\0\4\2\0\0\0" + bytes(20)),
    "wrong count": (KALDI, "counts", "a 3\nb 4\n"),
    "soft labels": (KALDI, "y.post", "a [ 0 0.5 1 0.5 ] [ 1 1 ] [ 2 1 ]\n"),
    "cut posteriors": (KALDI, "y.post", "a [ 0 1 ] [ 1 1 ] [ 2 1 ]\nb [ 2 1 ] [ 0"),
    "transform": (KALDI.replace("NO_FEATURE_TRANSFORM", "final.nnet"), "other", ""),
}


def test_mistakes_are_found_before_reading_starts(snapshot):
    def attempt(settings, name, content):
        small_corpus()
        write(name, content)
        bound(settings, {"x": 4 if "dim = 4" in settings else 2, "y": 3}, shuffle="config")

    snapshot("speech", messages(MISTAKES, attempt))
    assert not Path("ran").exists()


@pytest.mark.parametrize("form", [{}, {"text": True}, *({"compression_method": n} for n in (2, 3, 5))], ids=str)
@pytest.mark.parametrize("specifier", ["scp,p:k.scp", "ark:x.ark"])
def test_kaldi_files_give_what_kaldiio_reads(form, specifier):
    small_corpus()
    rng = np.random.default_rng(0)
    matrices = {"b": rng.normal(size=(2, 2)), "c": np.ones((9, 2), "f4"), "a": rng.normal(size=(3, 2)).astype("f4")}
    kaldiio.save_ark("x.ark", matrices, scp="k.scp", **form)
    write("feats", specifier)
    if not form:
        frames = {b"a": [0, 1, 2], b"b": [2, 0]}.items()
        pairs = lambda ids: b"".join(struct.pack("<bibibf", 4, 1, 4, each, 4, 1) for each in ids)  # noqa: E731
        write("y.post", b"".join(key + b" \0B\4" + struct.pack("<i", len(ids)) + pairs(ids) for key, ids in frames))
    reader, theirs = bound(KALDI + "\ntargets_delay = 1", INPUTS), dict(kaldiio.load_ark("x.ark"))
    assert sweep(reader, "x") == [theirs[key].astype("f4").tolist() for key in "ab"]
    assert sweep(reader, "y") == one_hot([[0, 0, 1], [2, 2]])


def run_writer(cli, reader, writer):
    network = "BrainScriptNetworkBuilder = { x = Input {2} ; z = x + x ; outputNodes = (z) }"
    write(
        "w.cntk",
        f'command = W\nW = {{\naction = "write"\n{network}\nreader = {{ {reader} }}\nwriter = {{ {writer} }} }}',
    )
    return cli("configFile=w.cntk")


def test_kaldi_writer(cli):
    small_corpus()
    outcome = run_writer(cli, HTK, 'writerType = "Kaldi2Reader" ; z = { Kaldicmd = "ark,scp:z.ark,z.scp" }')
    assert outcome.status == 0, outcome.log
    found = {key: matrix.tolist() for key, matrix in kaldiio.load_scp("z.scp").items()}
    assert found == {"a": [[0, 2], [4, 6], [8, 10]], "b": [[12, 14], [16, 18]]}
    outcome = run_writer(cli, HTK, 'writerType = "Kaldi2Reader" ; z = { Kaldicmd = "ark:| touch ran" }')
    assert "brainpy runs none" in outcome.log and not Path("ran").exists()


@pytest.mark.parametrize(
    ("listed", "complaint"),
    [("a.htk\nx.htk", "would replace an input"), ("a.htk", "lists 1 files"), ("a.htk\n./a.htk", "written twice")],
)
def test_htk_writer_refuses_a_list_before_it_writes(cli, listed, complaint):
    small_corpus()
    write("z.scp", listed)
    outcome = run_writer(cli, HTK, 'writerType = "HTKMLFWriter" ; z = { scpFile = "z.scp" }')
    assert outcome.status and complaint in outcome.log and not Path("a.htk").exists()
