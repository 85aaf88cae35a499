"""The `eval` action, also called `test`: criteria and metrics over a data set."""

import math
from pathlib import Path

from brainpy import log
from brainpy.actions.base import Action, CommandResult, Networks
from brainpy.config import Block, Options, Schedule, Value, ignored_keys, option, options
from brainpy.data import open_reader
from brainpy.data.vocabulary import read_labels
from brainpy.errors import BrainpyError
from brainpy.graph.analysis import inputs_under
from brainpy.graph.node import Network
from brainpy.metrics.confusion import ConfusionMatrix, confusion_metric
from brainpy.metrics.totals import Metric, Totals, parts_of
from brainpy.runtime.executor import Executor
from brainpy.runtime.lengths import check_lengths
from brainpy.runtime.settings import RunSettings
from brainpy.training.criteria import check_countable
from brainpy.training.logging import report
from brainpy.visualize import confusion, pictures


@options("eval and cv")
class EvalOptions(Options):
    eval_node_names: tuple[Value, ...] = option(
        (), help="the nodes to report; by default the evaluation nodes, then the criteria"
    )
    minibatch_size: Schedule[int] = option(Schedule.of(40960), minimum=1, help="samples in a minibatch")
    epoch_size: int = option(0, minimum=0, help="the samples to read; 0 is all of them")
    trace_level: int = option(0, help="1 or more adds progress lines")
    show_every: int = option(100, key="numMBsToShowResult", minimum=0, help="minibatches between progress lines")
    show_first: int = option(0, key="firstMBsToShowResult", minimum=0, help="first minibatches that each get a line")
    max_samples_in_ram: int | None = option(
        None, key="maxSamplesInRAM", minimum=0, help="the most samples to compute at once"
    )
    num_subminibatches: int = option(1, minimum=0, help="compute each minibatch in this many parts")


ignored_keys("eval and cv", ["distributedMBReading", "sleepTimeBetweenRuns"], "one process evaluates, without pause")


@options("eval")
class ConfusionOptions(Options):
    confusion_matrix: bool = option(False, extension=True, help="log how often each class is predicted as each other")
    confusion_matrix_file: Path | None = option(
        None, extension=True, output=True, help="draw that, as `.png`, `.svg` or `.pdf`"
    )
    label_mapping_file: Path | None = option(None, extension=True, help="the names of its classes, one a line")


class Evaluate(Action):
    writes_reports = True

    def __init__(self, block: Block, run: RunSettings) -> None:
        super().__init__(block, run)
        self.options = block.read(EvalOptions)
        self._confusion = asked = block.read(ConfusionOptions) if type(self) is Evaluate else None
        if asked and asked.confusion_matrix_file:
            span = self.outputs[asked.confusion_matrix_file] = asked.span("confusion_matrix_file")
            pictures.check_can_save(asked.confusion_matrix_file, span)
        self.reader = open_reader(block.block("reader"), dtype=run.dtype, seed=run.seed, shuffle="explicit")

    def check(self, networks: Networks) -> Network:
        network = networks.for_inference(self.block, self.reader)
        metrics = self._with_confusion(self.prepare(network))
        if self.run.thorough:
            check_lengths(network, parts_of(metrics), self.reader)
        return network

    def execute(self, networks: Networks) -> CommandResult:
        network = networks.for_inference(self.block, self.reader)
        metrics = self._with_confusion(self.prepare(network))
        totals = self.measure(metrics, self.executor(network, metrics))
        result = CommandResult(metrics=totals.values(), counts=totals.counts(), files=list(self.outputs))
        if not metrics[-1].logged:
            matrix = result.confusion_matrix = ConfusionMatrix.of(metrics[-1], totals.sums_of(len(metrics) - 1))
            log.info(f"Confusion matrix (a row for each label, a column for each prediction):\n{matrix}")
            for path, span in self.outputs.items():
                pictures.save(confusion.draw(matrix), path, span)
                log.info(f"Written to {path}")
        return result

    def _with_confusion(self, metrics: list[Metric]) -> list[Metric]:
        """Append the metric that counts the confusion matrix, if one is wanted."""
        asked = self._confusion
        if not (asked and (asked.confusion_matrix or asked.confusion_matrix_file)):
            return metrics
        names = read_labels(path, asked.span("label_mapping_file")) if (path := asked.label_mapping_file) else []
        span = asked.span("confusion_matrix" if asked.confusion_matrix else "confusion_matrix_file")
        return [*metrics, confusion_metric(metrics[0].network, [metric.node for metric in metrics], names, span)]

    def prepare(self, network: Network) -> list[Metric]:
        """Choose the nodes to report, and open the data for them."""
        groups, span = network.groups, self.options.span("eval_node_names")
        nodes = network.named(self.options.eval_node_names) or list(
            dict.fromkeys(groups["evaluation"] + groups["criterion"])
        )
        if not nodes:
            hint = "add criterionNodes or evaluationNodes to it, or name some in evalNodeNames"
            raise BrainpyError("the network has nothing to evaluate", span, hint)
        metrics = [Metric(network, node, is_criterion=node in groups["criterion"]) for node in nodes]
        check_countable(metrics, span)
        self.reader.use(network.preprocessing)
        self.bind_inputs(self.reader, inputs_under(nodes), computed=nodes)
        return metrics

    def executor(self, network: Network, metrics: list[Metric]) -> Executor:
        return Executor(network, parts_of(metrics), stateful=self.reader.packing.truncated)

    def measure(self, metrics: list[Metric], executor: Executor) -> Totals:
        """Read the data once, with the parameters of the metrics' network, and log the results."""
        options, size = self.options, self.options.minibatch_size[0]
        count = self.reader.minibatch_count(0, options.epoch_size, size)
        one_line = count <= (options.show_every or count) and (count == 1 or not options.show_first)
        several_lines = options.trace_level > 0 and not one_line
        if not self.reader.packing.truncated:
            size = math.ceil(size / max(1, options.num_subminibatches))
        if executor.total_chunk and not (several_lines or self.reader.packing.drop_short):
            # Then no result depends on the size, so it is the one that suits the device.
            size = min(size * executor.program.target.group_scale, executor.total_chunk)
        if not self.reader.packing.truncated:
            size = min(size, options.max_samples_in_ram or size)

        def show(first: int, last: int, totals: Totals) -> None:
            log.info(f"Minibatch[{first}-{last}]: {report.items(totals)}")

        totals, lines = Totals(metrics), report.LogIntervals(metrics, show, options.show_every, options.show_first)
        for rows in executor.totals(self.reader.minibatches(0, options.epoch_size, size), metrics[0].network.values()):
            totals.add(rows)
            if several_lines:
                lines(rows)
        lines.flush()
        totals.minibatches = count
        if options.trace_level > 0 and one_line:
            show(1, count, totals)
        log.info(report.final_results(totals))
        return totals
