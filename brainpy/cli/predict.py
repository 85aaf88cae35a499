"""`brainpy predict MODEL [FILE]`: a file or standard input again, with the model's answers added."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from brainpy.errors import BrainpyError
from brainpy.files import user_path
from brainpy.runtime.decoding.options import DecodingOptions


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="brainpy predict", description="Print text or a table again, in order, with a model's answers added."
    )
    parser.add_argument("model", type=user_path, help="a model that was trained on text or a table")
    parser.add_argument(
        "file",
        type=user_path,
        nargs="?",
        default="-",
        help="as in training, with or without labels; - is standard input",
    )
    parser.add_argument("--format", choices=("text", "jsonl"), default="text", help="jsonl prints an object a line")
    parser.add_argument(
        "--input", choices=("sentences", "columns"), help="for a tagger, what a line holds; otherwise the lines show it"
    )
    parser.add_argument("--output", metavar="NODE", help="the node that answers, if not the first output that fits")
    parser.add_argument("--device", default="auto", help="auto, cpu, gpu, or a GPU's number")
    group = parser.add_argument_group("decoding, for a model that writes its answer token by token")
    for each in DecodingOptions.declared():
        kind = int if each.type_text == "integer" else float
        group.add_argument("--" + each.name.replace("_", "-"), type=kind, metavar="N", help=each.help)
    arguments = parser.parse_intermixed_args(argv)
    decoding = DecodingOptions.of({each.name: getattr(arguments, each.name) for each in DecodingOptions.declared()})
    if decoding and decoding.n_best > 1 and arguments.format != "jsonl":
        raise BrainpyError("a line of text has room for one answer", hint="add --format jsonl to --n-best")

    with _opened(arguments.file) as (file, name):
        import jax

        from brainpy.formats import load_model
        from brainpy.graph.node import precision_name
        from brainpy.runtime.compilation_cache import use_compilation_cache
        from brainpy.runtime.device import choose_device, computing_on
        from brainpy.runtime.prediction import Prediction

        network = load_model(arguments.model)
        device = int(arguments.device) if arguments.device.lstrip("-").isdecimal() else arguments.device
        if not isinstance(device, int) and device not in ("auto", "cpu", "gpu"):
            raise BrainpyError(f"unknown device '{device}'", hint="give a number, auto, cpu or gpu")
        use_compilation_cache()
        with computing_on(choose_device(device)[0], precision_name(network.dtype)):
            prediction = Prediction(network, arguments.output, printing=arguments.format == "text", decoding=decoding)
            prediction.predictor.raw = arguments.input and arguments.input == "sentences"
            parameters = jax.device_put(network.values())
            for records, answers in prediction.answer(prediction.predictor.read(file, name), parameters):
                if arguments.format == "jsonl":
                    sys.stdout.write("".join(f"{_as_json(each)}\n" for each in records.objects(answers)))
                else:
                    sys.stdout.write(str(records.annotated(answers), "utf-8"))
                sys.stdout.flush()


_as_json = json.JSONEncoder(ensure_ascii=False).encode


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BufferedIOBase, str]]:
    """Yield the input and its name for messages. It may be a pipe."""
    if path == Path("-"):
        yield cast(BufferedIOBase, sys.stdin.buffer), "<stdin>"
    else:
        with path.open("rb") as file:
            yield file, str(path)
