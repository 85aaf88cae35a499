"""The workloads' models in CNTK 2.7's Python API. Each maps the input and the labels to scores."""

from types import SimpleNamespace as Job

import cntk as C
from cntk import layers as L

Node = C.Function


def _lstm(job: Job, backwards: bool = False) -> Node:
    return L.Recurrence(L.LSTM(job.hiddenDim), go_backwards=backwards, initial_state=0.1)


def _both_ways(job: Job, x: Node) -> tuple:
    words = L.BatchNormalization()(L.Embedding(job.embDim)(x))
    return _lstm(job)(words), _lstm(job, True)(words)


def tagger(job: Job, x: Node, y: Node) -> Node:
    return L.Sequential([L.Embedding(job.embDim), _lstm(job), L.Dense(job.labelDim)])(x)


def bidirectional(job: Job, x: Node, y: Node) -> Node:
    return L.Dense(job.labelDim)(L.BatchNormalization()(C.splice(*_both_ways(job, x))))


def intent(job: Job, x: Node, y: Node) -> Node:
    ahead, behind = _both_ways(job, x)
    return L.Dense(job.labelDim)(L.BatchNormalization()(C.splice(C.sequence.last(ahead), C.sequence.first(behind))))


def sort(job: Job, x: Node, y: Node) -> Node:
    for _ in range(2):
        x = C.splice(_lstm(job)(x), _lstm(job, True)(x))
    return L.Dense(job.labelDim)(x)


def language_model(job: Job, x: Node, y: Node) -> Node:
    return L.Sequential([L.Embedding(job.embDim), _lstm(job), _lstm(job), L.Dense(job.labelDim)])(x)


def gru(job: Job, x: Node, y: Node) -> Node:
    layers = [L.Recurrence(L.GRU(job.hiddenDim)) for _ in range(2)]
    return L.Sequential([L.Embedding(job.embDim), *layers, L.Dense(job.labelDim)])(x)


def lstmp(job: Job, x: Node, y: Node) -> Node:
    cell = L.LSTM(job.hiddenDim, cell_shape=job.cellDim, use_peepholes=True)
    return L.Dense(job.labelDim)(L.Recurrence(cell, initial_state=0.1)(x))


def attention(job: Job, x: Node, y: Node) -> Node:
    encoded = _lstm(job)(L.Embedding(job.embDim)(x))
    history = C.sequence.past_value(L.Embedding(job.embDim)(y))
    values, valid = C.sequence.unpack(encoded, 0).outputs
    keys = C.sequence.unpack(L.Dense(job.attentionDim, bias=False)(encoded), 0, no_mask_output=True)
    keys, values, valid = (C.sequence.broadcast_as(part, history) for part in (keys, values, valid))
    previous = [C.placeholder(job.hiddenDim, history.dynamic_axes) for _ in "hc"]
    query = L.Dense(job.attentionDim, bias=False)(previous[0])
    scores = C.times(C.tanh(keys + query), C.parameter((job.attentionDim, 1), init=C.glorot_uniform()))
    weights = C.softmax(scores + C.reshape((valid - 1) * 1e30, (1,), 1), axis=0)
    context = C.reshape(C.reduce_sum(values * weights, axis=0), (job.hiddenDim,))
    state = L.LSTM(job.hiddenDim, use_peepholes=True)(*previous, C.splice(history, context))
    state.replace_placeholders({p: C.sequence.past_value(s, 0.1) for p, s in zip(previous, state.outputs)})
    return L.Dense(job.labelDim)(state.outputs[0])


def mlp(job: Job, x: Node, y: Node) -> Node:
    return L.Dense(job.labelDim)(L.Dense(job.hiddenDim, activation=C.relu)(x))


def convnet(job: Job, x: Node, y: Node) -> Node:
    for maps in (job.maps, job.maps, 2 * job.maps):
        x = L.MaxPooling((3, 3), strides=2)(L.Convolution2D((5, 5), maps, activation=C.relu, pad=True)(x))
    return mlp(job, x, y)


def resnet20(job: Job, x: Node, y: Node) -> Node:
    def conv_norm(image: Node, maps: int, size: int, step: int) -> Node:
        convolution = L.Convolution2D((size, size), maps, strides=step, pad=True, bias=False)
        return L.BatchNormalization(map_rank=1)(convolution(image))

    x = C.relu(conv_norm(x, job.maps, 3, 1))
    for stage in range(3):
        for block in range(3):
            maps, step = job.maps << stage, 2 if stage and not block else 1
            branch = conv_norm(C.relu(conv_norm(x, maps, 3, step)), maps, 3, 1)
            x = C.relu(branch + (x if step == 1 else conv_norm(x, maps, 1, step)))
    return L.Dense(job.labelDim)(L.GlobalAveragePooling()(x))


MODELS = {
    "Tagger": tagger,
    "Bidirectional": bidirectional,
    "Intent": intent,
    "Sort": sort,
    "LanguageModel": language_model,
    "GRU": gru,
    "LSTMP": lstmp,
    "Attention": attention,
    "MLP": mlp,
    "ConvNet": convnet,
    "ResNet20": resnet20,
}
