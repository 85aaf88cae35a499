"""CNTK 2.7's side of each workload. It reads the same CTF files as brainpy."""

import os
from types import SimpleNamespace as Job
from typing import Callable, Iterator

import cntk as C
import numpy as np
import scipy.sparse

from benchmarks.peers import common
from benchmarks.peers.cntk_models import MODELS

FSADAGRAD_MODELS = ("Tagger", "Bidirectional", "Intent")


def _reader(job: Job, inputs: dict, name: str = "train") -> Callable[[int], dict]:
    """A function from a number of samples to the next minibatch for the inputs, which are given by stream."""
    kinds = {"x": (job.inputDim, job.inputFormat == "sparse"), "y": (job.labelDim, True)}
    streams = {key: C.io.StreamDef(key, kinds[key][0], is_sparse=kinds[key][1]) for key in inputs}
    deserializer = C.io.CTFDeserializer(os.path.join(job.dataDir, name + ".ctf"), C.io.StreamDefs(**streams))
    deserializer["keepDataInMemory"] = True
    source = C.io.MinibatchSource(deserializer, randomize=False, trace_level=C.logging.TraceLevel.Error)
    wiring = {variable: source.streams[key] for key, variable in inputs.items()}
    return lambda samples: source.next_minibatch(samples, wiring)


def _inputs(job: Job) -> tuple:
    if job.model in ("MLP", "ConvNet", "ResNet20"):
        shape = (3, job.side, job.side) if hasattr(job, "side") else job.inputDim
        return C.input_variable(shape), C.input_variable(job.labelDim)
    # On a CPU, CNTK's Adam and FSAdaGrad refuse the sparse gradients that a sparse input gives.
    x = C.sequence.input_variable(job.inputDim, is_sparse=job.task == "generate")
    if job.model == "Intent":
        return x, C.input_variable(job.labelDim)
    axis = C.Axis("target") if job.model == "Attention" else C.Axis.default_dynamic_axis()
    return x, C.sequence.input_variable(job.labelDim, sequence_axis=axis)


def _learner(job: Job, parameters: tuple) -> C.Learner:
    if job.model in FSADAGRAD_MODELS:
        rate = C.learning_parameter_schedule_per_sample(0.003)
        momentum = C.momentum_schedule(0.9, job.minibatchSize)
        return C.fsadagrad(parameters, rate, momentum, gradient_clipping_threshold_per_sample=15)
    if job.model in ("MLP", "ConvNet", "ResNet20"):
        return C.momentum_sgd(parameters, job.rate, 0.9, minibatch_size=job.minibatchSize)
    return C.adam(parameters, job.rate, 0.9, variance_momentum=0.999, minibatch_size=C.learners.IGNORE)


def train(job: Job) -> None:
    x, y = _inputs(job)
    z = MODELS[job.model](job, x, y)
    criteria = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    trainer = C.Trainer(z, criteria, [_learner(job, z.parameters)])
    read = _reader(job, {"x": x, "y": y})
    lengths = common.load_split(job)["lengths"]
    for epoch, cuts in enumerate(common.epochs(lengths, job.minibatchSize, job.epochSize, job.maxEpochs)):
        loss = errors = count = 0
        for _, _, size in cuts:
            trainer.train_minibatch(read(size))
            if not count:
                common.mark_first_minibatch()
            samples = trainer.previous_minibatch_sample_count
            loss += trainer.previous_minibatch_loss_average * samples
            errors += trainer.previous_minibatch_evaluation_average * samples
            count += samples
        common.mark(loss, errors, count)
        trainer.save_checkpoint(os.path.join(job.outputDir, f"model.{epoch}"))


def _load(job: Job, *names: str) -> C.Function:
    """The named nodes of the model file."""
    model = C.load_model(job.modelPath)
    nodes = C.logging.graph.depth_first_search(model, lambda node: isinstance(node, C.Function))
    return C.combine([next(node for node in nodes if node.name == name) for name in names])


def evaluate(job: Job) -> None:
    criteria = _load(job, "ce", "errs")
    arguments = {argument.name: argument for argument in criteria.arguments}
    lengths = common.load_split(job)["lengths"]
    for samples in (job.minibatchSize, job.samples):
        read = _reader(job, {"x": arguments[job.inputName], "y": arguments[job.labelName]})
        cuts = next(common.epochs(lengths, job.minibatchSize, samples, 1))
        totals = [0.0, 0.0]
        for _, _, size in cuts:
            values = criteria.eval(read(size))
            totals = [total + float(np.sum(values[output])) for total, output in zip(totals, criteria.outputs)]
        common.mark(*totals, sum(size for _, _, size in cuts))


def write(job: Job) -> None:
    x, y = _inputs(job)
    z = MODELS[job.model](job, x, y)

    def scores(name: str, samples: int) -> Iterator[np.ndarray]:
        read = _reader(job, {"x": x}, name)
        for done in range(0, samples, job.minibatchSize):
            yield z.eval(read(min(job.minibatchSize, samples - done)))

    common.write_scores(job, scores("head", job.minibatchSize))
    common.write_scores(job, scores("train", job.samples))


def sentence(job: Job) -> None:
    z = _load(job, "z")
    (x,) = z.arguments
    one_hot = np.eye(job.inputDim, dtype=np.float32)
    common.time_sentences(job, lambda words: z.eval({x: [one_hot[words]]})[0])


def generate(job: Job) -> None:
    z = C.softmax(MODELS[job.model](job, *_inputs(job)))
    (x,) = z.arguments
    one_hot = list(scipy.sparse.eye(job.inputDim, dtype=np.float32, format="csr"))

    def sample(count: int) -> tuple:
        words, losses = [np.zeros(count, int)], np.zeros(count)
        for step in range(job.length):
            batch = [one_hot[word] for word in words[-1]]
            chances = np.concatenate(z.eval(({x: batch}, [step == 0] * count)))  # false continues the sequence
            drawn = (chances.cumsum(axis=1) < np.random.rand(count, 1)).sum(axis=1).clip(max=job.labelDim - 1)
            words.append(drawn)
            losses -= np.log(chances[np.arange(count), drawn])
        return np.stack(words[1:], axis=1), losses

    common.time_generation(job, sample)


TASKS = {"train": train, "start": train, "eval": evaluate, "write": write, "sentence": sentence, "generate": generate}

if __name__ == "__main__":
    job = common.read_job()
    C.cntk_py.set_max_num_cputhreads(job.cores)
    TASKS[job.task](job)
