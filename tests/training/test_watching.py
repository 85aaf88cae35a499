"""The progress bar, the files for following a run, and the learning curves."""

import os
import pty
import select
import struct
import time
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event

from brainpy.visualize.curves import draw
from tests.training.project import assert_same, exit_status, parameters, records, start_child, write_config, write_data

RATE = "learningRatesPerSample = 0.02\n"


def test_a_pipe_gets_plain_lines_only(train):
    log = train(RATE, "traceLevel=1")
    assert "\x1b" not in log and "\r" not in log and log.endswith("COMPLETED.\n")


def test_the_progress_of_a_short_last_minibatch_is_100_percent(train):
    log = train(RATE + "epochSize = 20 ; minibatchSize = 8 ; numMBsToShowResult = 1", "traceLevel=1")
    assert "[   2-   2, 80.00%]" in log and "[   3-   3, 100.00%]" in log


@pytest.mark.slow
def test_a_terminal_gets_a_bar_below_the_same_lines(cli):
    write_config(RATE)
    screen, terminal = pty.openpty()
    child = start_child("job.cntk", log=os.ttyname(terminal), environment={"TERM": "xterm", "COLUMNS": "100"})
    shown, deadline = "", time.monotonic() + 240
    while "COMPLETED." not in shown and "error:" not in shown and "Traceback" not in shown:
        if not select.select([screen], [], [], max(0, deadline - time.monotonic()))[0]:
            child.kill()
            pytest.fail(f"the run hangs after: {shown}")
        shown += os.read(screen, 4096).decode(errors="replace")
    assert exit_status(child) == 0, shown
    os.close(screen), os.close(terminal)
    assert all(words in shown for words in ("Epoch 3/3", "rate 0.02", "left", "Finished Epoch[ 2 of 3]: [Training] sq"))


def test_the_saved_config_repeats_the_run(train, cli):
    train("learningRatesPerSample = $rate$", "rate=0.03")
    assert "learningRatesPerSample = 0.03" in Path("out/m.config").read_text()
    assert cli("configFile=out/m.config", "modelPath=again/m").status == 0
    assert_same(parameters("again/m"), parameters())


def test_tensorboard_gets_epochs_and_minibatches(train):
    write_data("dev.ctf", range(9))
    train(RATE + 'tensorBoardLogDir = "board" ; tensorBoardNumMBsToLogResult = 2', validate=True)
    (path,) = Path("board").iterdir()
    data, points = path.read_bytes(), {}
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            points.setdefault(value.tag, {})[event.step] = value.simple_value
    assert list(points["minibatch/sq"]) == [2, 4, 6, 8, 10, 12]
    for tag, part in (("summary/sq", "training"), ("summary/test_sq", "validation")):
        assert points[tag] == pytest.approx({each["epoch"]: each[part]["sq"] for each in records()})


def test_curves_show_the_metrics_file(train, cli):
    write_data("dev.ctf", range(9))
    train(RATE, validate=True)
    criterion, rate = draw({"out/m": records()}).axes
    assert [list(line.get_ydata()) for line in criterion.lines] == [
        [each[part]["sq"] for each in records()] for part in ("training", "validation")
    ]
    assert list(rate.lines[0].get_ydata()) == pytest.approx([0.02] * 3)
    Path("_a$^^b$.metrics.jsonl").write_text(Path("out/m.metrics.jsonl").read_text() + '{"epoch": 4, "ra')
    assert cli("curves", "out/m", "_a$^^b$.metrics.jsonl", "-o", "both.svg").status == 0
    assert "_a$^^b$, validation" in Path("both.svg").read_text()
    assert "does not exist" in cli("curves", "out/other").log
