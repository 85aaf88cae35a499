"""The workloads and their sizes. A size is a variable of the workload's config, and the peers read the same name."""

import random
from dataclasses import dataclass, replace
from typing import Literal

Sizes = dict[str, float]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    model: str  # configs/MODEL.cntk, and the peers' model of that name
    data: str  # a corpus of datasets.py
    sizes: Sizes
    task: Literal["train", "eval", "write", "sentence", "generate", "decode", "tutorial", "start"] = "train"
    unit: str = "samples"
    large: bool = False  # sized for a GPU, and run on a CPU only if it is named
    peer: str = "peer"  # the peers' modules are peers/torch_PEER.py and peers/cntk_PEER.py
    in_cntk: bool = True  # whether CNTK's Python API can do it

    @property
    def has_rate(self) -> bool:
        """False for the two runs of the tutorial's own config, which are compared by elapsed time."""
        return self.task not in ("tutorial", "start")

    def with_sizes(self, sizes: Sizes) -> Workload:
        """A copy with those of the sizes that it has."""
        return replace(self, sizes={key: sizes.get(key, value) for key, value in self.sizes.items()})

    def lengthened(self, factor: int) -> Workload:
        """A copy with longer timed stretches, as far as its corpus allows. The tutorial stays as it is."""
        length = {"train": "epochSize", "eval": "samples", "generate": "sequences", "decode": "sequences"}.get(
            self.task
        )
        return self.with_sizes({length: factor * self.sizes[length]}) if length else self

    def with_random_sizes(self, seed: int) -> Workload:
        """A copy with widths, lengths and the minibatch size drawn between 0.6 and 1.5 times their own."""
        if not self.has_rate:
            return self
        rng = random.Random(f"{seed} {self.name}")
        return self.with_sizes(
            {key: round(self.sizes[key] * rng.uniform(0.6, 1.5)) for key in VARIED if key in self.sizes}
        )


GPU_LENGTHENING = 8
"""A GPU would be through a CPU's epoch in a few hundredths of a second, which is too short to time."""
VARIED = (
    "embDim",
    "hiddenDim",
    "cellDim",
    "attentionDim",
    "headDim",
    "maps",
    "side",
    "length",
    "numbers",
    "minibatchSize",
)


def _epochs(minibatch: int, epoch: int, **sizes: float) -> Sizes:
    """Three epochs: the first warms up and the other two are timed."""
    return {"minibatchSize": minibatch, "epochSize": epoch, "maxEpochs": 3, **sizes}


_TAGGER = {"embDim": 150, "hiddenDim": 300}
_BOTH_WAYS = {"embDim": 150, "hiddenDim": 150}
_LANGUAGE = {"embDim": 200, "hiddenDim": 200, "rate": 0.001}
_TUTORIAL = _epochs(70, 36000, **_TAGGER)

# fmt: off
WORKLOADS = [
    Workload("tagger70", "Tagger, minibatch 70", "Tagger", "slots", _epochs(70, 10000, **_TAGGER)),
    Workload("tagger1024", "Tagger, minibatch 1,024", "Tagger", "slots", _epochs(1024, 20000, **_TAGGER)),
    Workload("bidirectional", "Bidirectional tagger", "Bidirectional", "slots", _epochs(70, 10000, **_BOTH_WAYS)),
    Workload("intent", "Intent classifier", "Intent", "intents", _epochs(70, 10000, **_BOTH_WAYS), unit="queries"),
    Workload("sort", "Sorting network", "Sort", "sorting", _epochs(9728, 29184, hiddenDim=128, numbers=5, rate=0.01)),
    Workload("lm", "LSTM language model", "LanguageModel", "text", _epochs(640, 3800, **_LANGUAGE)),
    Workload("gru", "Two-layer GRU", "GRU", "tokens",
             _epochs(1024, 10000, embDim=128, hiddenDim=256, length=50, rate=0.001)),
    Workload("lstmp", "LSTM with peepholes, projection", "LSTMP", "frames",
             _epochs(1024, 10000, hiddenDim=128, cellDim=512, length=80, rate=0.001)),
    Workload("attention", "Encoder-decoder with attention", "Attention", "reversal",
             _epochs(512, 6000, embDim=64, hiddenDim=128, attentionDim=64, length=20, rate=0.001)),
    Workload("transformer-tagger", "Transformer tagger", "TransformerTagger", "slots",
             _epochs(512, 10000, heads=4, headDim=32, layers=2, rate=0.001), in_cntk=False),
    Workload("transformer-lm", "Transformer language model", "TransformerLM", "blocks",
             _epochs(1024, 12288, heads=4, headDim=32, layers=2, length=128, rate=0.001), in_cntk=False),
    Workload("mlp", "MLP on dense CTF", "MLP", "rows", _epochs(64, 50000, hiddenDim=200, rate=0.01)),
    Workload("convnet", "ConvNet, overlapping pooling", "ConvNet", "images",
             _epochs(64, 1536, maps=32, hiddenDim=64, side=32, rate=0.01), unit="images"),
    Workload("resnet20", "ResNet-20", "ResNet20", "images",
             _epochs(64, 384, maps=16, side=32, rate=0.01), unit="images"),
    Workload("frames", "DNN on HTK frames with context", "SpeechDNN", "speech",
             _epochs(256, 25600, hiddenDim=512, rate=0.1), unit="frames", peer="speech"),
    Workload("utterances", "LSTM on HTK utterances", "SpeechLSTM", "utterances",
             _epochs(2048, 0, hiddenDim=128, cellDim=512, rows=8, rate=0.1), unit="frames", peer="speech"),
    Workload("class-lm", "Class-based language model", "ClassLM", "classes",
             _epochs(512, 0, embDim=150, hiddenDim=200, rate=0.005), unit="words", peer="speech", in_cntk=False),
    Workload("eval", "`eval` of a CNTK model file", "Bidirectional", "slots",
             {"minibatchSize": 2048, "samples": 160000, **_BOTH_WAYS}, "eval"),
    Workload("write", "`write` of a million samples", "MLP", "million",
             {"minibatchSize": 2048, "samples": 1000000, "hiddenDim": 64, "rate": 0.01}, "write"),
    Workload("sentence", "One sentence through the Python API", "Bidirectional", "slots",
             {"length": 8, "calls": 2000, **_BOTH_WAYS}, "sentence", "calls"),
    Workload("generate", "`generate`", "LanguageModel", "text",
             {"minibatchSize": 16, "sequences": 128, "length": 100, **_LANGUAGE}, "generate", "words"),
    Workload("beam", "Beam search, Transformer", "Translator", "reversal",
             {"heads": 4, "headDim": 32, "layers": 2, "words": 100, "length": 16, "beamWidth": 4, "sourcesAtOnce": 128,
              "minibatchSize": 512, "sequences": 2048}, "decode", "words", in_cntk=False, peer="decoding"),
    Workload("beam-large", "Beam search, 512 wide, 16,000 words", "Translator", "reversal",
             {"heads": 8, "headDim": 64, "layers": 3, "words": 16000, "length": 32, "beamWidth": 5, "sourcesAtOnce": 32,
              "minibatchSize": 32, "sequences": 32}, "decode", "words", large=True, in_cntk=False,
             peer="decoding"),
    Workload("gpt2", "GPT-2 generation, 256 wide", "GPT2", "reversal",
             {"heads": 4, "headDim": 64, "layers": 4, "words": 8000, "length": 128, "promptLength": 16,
              "minibatchSize": 1, "sequences": 8}, "decode", "words", in_cntk=False, peer="decoding"),
    Workload("gpt2-large", "GPT-2 generation, distilgpt2's shape", "GPT2", "reversal",
             {"heads": 12, "headDim": 64, "layers": 6, "words": 50257, "length": 64, "promptLength": 16,
              "minibatchSize": 1, "sequences": 1}, "decode", "words", large=True, in_cntk=False,
             peer="decoding"),
    Workload("tagger-large", "Tagger, 1,024 wide, minibatch 8,192", "Tagger", "slots",
             _epochs(8192, 50000, embDim=512, hiddenDim=1024), large=True),
    Workload("lm-large", "Language model, 1,024 wide, minibatch 2,560", "LanguageModel", "text",
             _epochs(2560, 10000, embDim=1024, hiddenDim=1024, rate=0.001), large=True),
    Workload("gru-large", "Two-layer GRU, 1,024 wide, minibatch 8,192", "GRU", "tokens",
             _epochs(8192, 20000, embDim=512, hiddenDim=1024, length=50, rate=0.001), large=True),
    Workload("transformer-tagger-large", "Transformer tagger, 512 wide, minibatch 2,048", "TransformerTagger", "slots",
             _epochs(2048, 4000, heads=8, headDim=64, layers=2, rate=0.0003), large=True, in_cntk=False),
    Workload("transformer-lm-large", "Transformer language model, 512 wide, 512 long", "TransformerLM", "blocks",
             _epochs(2048, 4096, heads=8, headDim=64, layers=3, length=512, rate=0.0003), large=True, in_cntk=False),
    Workload("resnet20-large", "ResNet-20, 64 maps, minibatch 256", "ResNet20", "images",
             _epochs(256, 768, maps=64, side=32, rate=0.01), unit="images", large=True),
    Workload("tutorial", "The tutorial: 8 epochs and the test", "Tagger", "slots",
             _TUTORIAL | {"maxEpochs": 8}, "tutorial"),
    Workload("start", "The tutorial, to its first minibatch", "Tagger", "slots",
             _TUTORIAL | {"maxEpochs": 1, "epochSize": 700}, "start"),
]
# fmt: on
