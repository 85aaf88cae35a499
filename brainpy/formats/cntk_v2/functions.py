"""Each primitive function of CNTK's Python API as a node, or as a few, of the ordinary graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from brainpy.errors import BrainpyError
from brainpy.formats.assemble import DamagedError
from brainpy.formats.cntk_v2.messages import ALL_AXES, ALL_STATIC, DYNAMIC, PAST_THE_LAST, Axis, Dictionary
from brainpy.graph.node import INFERRED, Node, Shape
from brainpy.ops import constant
from brainpy.ops.build import apply, minus, plus, reshaped
from brainpy.ops.reductions import BATCH, SEQUENCE, WHOLE_MINIBATCH, WHOLE_SAMPLE
from brainpy.ops.shape_rules import require_axis

_NAMES = """
    Negate Sigmoid Tanh RectifiedLinear Exp Log Sqrt Floor Abs Reciprocal
    Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumElements Plus
    Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
    ScatterPacked Times TransposeTimes Convolution SquareError CrossEntropyWithSoftmax ClassificationError PastValue
        FutureValue ReduceElements
    BatchNormalization Clip If Splice Combine RandomSample RandomSampleInclusionFrequency ROIPooling Logistic
        OptimizedRNNStack
    ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cosine Pass Block Unpooling LambdaRank
    NDCG1Eval EditDistanceError NoOp LabelsToGraph StopGradient ExponentialLinearUnit ForwardBackward
        CosDistanceWithNegativeSamples OneHot Pow
    ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid RandomDistribution Sinh Cosh UnpackBatch
    ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
    LatticeSequenceWithSoftmax Cast EyeLike CustomProxy StraightThrough Tan Atan ConvolutionSequenceShape
"""
NAMES = dict(enumerate(_NAMES.split()))
"""By code, ten to a line; under the graph's name where the two agree."""

_PLAIN = """
    Negate Sigmoid Tanh RectifiedLinear Exp Log Sqrt Floor Abs Reciprocal Softmax Hardmax Where SumElements Plus Minus
    ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex If ReconcileDynamicAxis LogSoftmax
    LogPlus Sin Cosine Pass LabelsToGraph StopGradient ExponentialLinearUnit Pow Gather StableSigmoid Sinh
    Cosh Asin Acos Atanh Asinh Tan Atan CosDistanceWithNegativeSamples SquareError
"""
_ALSO_OVER_STEPS = -2
"""The `inferInputRankToMap` of a product that is also summed over each sequence."""
MAX_TABLE = 2**24
"""The most indices that `OneHot` and `Pad` are built from: float32 holds whole numbers exactly up to here."""


class ShapeNeeded(Exception):
    """A converter must wait until its operands' shapes are inferred."""


def dims(node: Node) -> Shape:
    """Return the shape, for its rank and fixed sizes only: a free axis gets its real size later."""
    if node.shape is None:
        raise ShapeNeeded
    return node.shape


def filled(value: float, like: Node) -> Node:
    return apply("If", like, constant(value), constant(value))


def with_new_axis(x: Node, axis: int) -> Node:
    return apply("Reshape", x, shape=(1,), begin_axis=axis, end_axis=axis)


@dataclass(frozen=True)
class PrimitiveCall:
    """A function with its operands."""

    name: str
    attributes: Dictionary
    output: int
    """Which of its outputs is wanted."""
    inputs: list[Node]

    @property
    def x(self) -> Node:
        return self.operand(0)

    def operand(self, index: int) -> Node:
        if index >= len(self.inputs):
            raise DamagedError(f"a {self.name} function lacks an input")
        return self.inputs[index]

    def shape(self, key: str, default: Shape | None = None) -> Shape:
        return tuple(max(size, INFERRED) for size in self.attributes.field(key, tuple, default))

    def several(self, key: str, kind: type, default: object = None) -> list:
        """Read an attribute that is one value, or a list of them under a name that ends in `Vec`."""
        if key + "Vec" in self.attributes:
            return self.attributes.items_of(key + "Vec", kind)
        return [self.attributes.field(key, kind, default)]

    def axis(self, key: str) -> int:
        return self.number(self.attributes.field(key, Axis))

    def number(self, axis: Axis) -> int:
        """Return the graph's number, from 1, for a static axis of the operands."""
        if 0 <= axis.index < PAST_THE_LAST:
            return axis.index + 1
        rank = max(len(dims(source)) for source in (self.x, *self.inputs))
        return rank + 1 if axis.index == PAST_THE_LAST else rank + 1 + axis.index


PrimitiveConverter = Callable[[PrimitiveCall], Node]
CONVERTERS: dict[str, PrimitiveConverter] = {}


def converts(*names: str) -> Callable[[PrimitiveConverter], PrimitiveConverter]:
    def register(converter: PrimitiveConverter) -> PrimitiveConverter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def _renamed(name: str, order: tuple[int, ...] = (), **attributes: tuple[Any, ...]) -> PrimitiveConverter:
    """Convert to one node with its first inputs in `order`. An attribute is CNTK's key, its type and any default."""

    def convert(call: PrimitiveCall) -> Node:
        stated = {attribute: call.attributes.field(*key) for attribute, key in attributes.items()}
        return apply(name, *map(call.operand, order), *call.inputs[len(order) :], **stated)

    return convert


_SAMPLER = {"size_of_sampled_set": ("numSamples", int), "allow_duplicates": ("allowDuplicates", bool)}
_SWAPPED = ("GatherPacked", "CrossEntropyWithSoftmax", "ClassificationError", "Logistic", "LambdaRank", "NDCG1Eval")
CONVERTERS |= {
    **{name: _renamed(name) for name in _PLAIN.split()},
    **{name: _renamed(name, (1, 0)) for name in _SWAPPED},
    **{name: _renamed(name, (), **_SAMPLER) for name in ("RandomSample", "RandomSampleInclusionFrequency")},
    **dict.fromkeys(("NoOp", "Cast"), _renamed("Pass")),
    "ScatterPacked": _renamed("ScatterPacked", (2, 1, 0)),
    "Clip": _renamed("Clip", (1, 2, 0)),
    "Dropout": _renamed("Dropout", rate=("dropoutRate", float)),
    "ForwardBackward": _renamed(
        "ForwardBackward", blank_token_id=("BlankTokenId", int), delay_constraint=("DelayConstraint", int)
    ),
    "OptimizedRNNStack": _renamed(
        "OptimizedRNNStack",
        (1, 0),
        hidden_dims=("hiddenSize", int),
        num_layers=("numLayers", int),
        bidirectional=("bidirectional", bool),
        recurrent_op=("recurrentOp", str),
    ),
}


@converts("CosDistance")
def _scalar(call: PrimitiveCall) -> Node:
    return reshaped(apply(call.name, *call.inputs))


@converts("PastValue", "FutureValue")
def _delay(call: PrimitiveCall) -> Node:
    offset = call.attributes.field("offset", int)
    return apply(call.name, *call.inputs, time_step=offset, default_hidden_activation=0.0)


@converts("Times", "TransposeTimes")
def _times(call: PrimitiveCall) -> Node:
    product = apply(call.name, *call.inputs, output_rank=call.attributes.field("outputRank", int))
    if call.attributes.field("inferInputRankToMap", int, -1) == _ALSO_OVER_STEPS:
        return apply("ReduceElements", product, reduction_op="Sum", axis=(SEQUENCE,))
    return product


@converts("TransposeAxes")
def _transpose(call: PrimitiveCall) -> Node:
    if "axisVec" in call.attributes:
        return apply("TransposeDimensions", call.x, permutation=tuple(map(call.number, call.several("axis", Axis))))
    return apply("TransposeDimensions", call.x, axis1=call.axis("axis1"), axis2=call.axis("axis2"))


@converts("Slice")
def _slice(call: PrimitiveCall) -> Node:
    return apply(
        "Slice",
        call.x,
        begin_index=tuple(call.several("beginIndex", int)),
        end_index=tuple(call.several("endIndex", int)),
        axis=tuple(map(call.number, call.several("axis", Axis))),
        stride=tuple(call.several("sliceStrides", int, 1)),
    )


@converts("Reshape")
def _reshape(call: PrimitiveCall) -> Node:
    begin, end = (call.axis(key) if key in call.attributes else 0 for key in ("beginAxis", "endAxis"))
    return apply("Reshape", call.x, shape=call.shape("newShape"), begin_axis=begin, end_axis=end)


@converts("Squeeze")
def _squeeze(call: PrimitiveCall) -> Node:
    named = call.several("axis", Axis) if {"axis", "axisVec"} & call.attributes.keys() else []
    axes = tuple(map(call.number, named)) or tuple(axis for axis, size in enumerate(dims(call.x), 1) if size == 1)
    if not axes:
        return apply("Pass", call.x)
    return apply("ReduceElements", call.x, reduction_op="Sum", axis=axes, keep_dimensions=False)


@converts("TopK")
def _top_k(call: PrimitiveCall) -> Node:
    """CNTK transposes any other axis to the front first."""
    return apply("TopK", *call.inputs, k=call.attributes.field("numItems", int), indices=bool(call.output))


@converts("StraightThrough")
def _straight_through(call: PrimitiveCall) -> Node:
    """Convert to the sign, which is -1 at 0, with the gradient of a clip to [-1, 1]."""
    sign = apply("If", apply("Greater", call.x, constant(0.0)), constant(1.0), constant(-1.0))
    clipped = apply("Clip", constant(-1.0), constant(1.0), call.x)
    return plus(sign, minus(clipped, apply("StopGradient", clipped)))


@converts("Splice")
def _splice(call: PrimitiveCall) -> Node:
    return apply("RowStack", *call.inputs, axis=call.axis("axis"))


@converts("ReduceElements")
def _reduce(call: PrimitiveCall) -> Node:
    def number(axis: Axis) -> int:
        special = {DYNAMIC: SEQUENCE if axis.ordered else BATCH, ALL_STATIC: WHOLE_SAMPLE, ALL_AXES: WHOLE_MINIBATCH}
        return special[axis.index] if axis.index in special else call.number(axis)

    axes = tuple(map(number, call.several("axis", Axis)))
    keep = call.attributes.field("reductionKeepDimensions", bool, True)
    kind = call.attributes.field("reductionOpName", str)
    node = apply("ReduceElements", call.x, reduction_op=kind, axis=axes, keep_dimensions=keep)
    return reshaped(node) if not keep and {WHOLE_SAMPLE, WHOLE_MINIBATCH} & set(axes) else node


def _windows(call: PrimitiveCall, window: Shape) -> dict[str, object]:
    return {
        "kernel_shape": window,
        "stride_shape": call.shape("strides"),
        "dim_padding": tuple(call.attributes.items_of("autoPadding", bool)),
        "dim_pad_lower": call.shape("lowerPad"),
        "dim_pad_upper": call.shape("upperPad"),
    }


@converts("Convolution")
def _convolution(call: PrimitiveCall) -> Node:
    kernel, x = call.x, call.operand(1)
    if call.attributes.field("sequential", bool, False):
        raise BrainpyError("a convolution along the sequence axis is not supported")
    stated = call.attributes.field("outputShape", tuple, ())
    return apply(
        "Convolution",
        kernel,
        x,
        **_windows(call, dims(kernel)[: len(dims(x))]),
        map_count=(math.prod(dims(kernel)[len(dims(x)) :]),),
        dim_sharing=tuple(call.attributes.items_of("sharing", bool)),
        dim_dilation=call.shape("dilation", (1,)),
        transpose=call.attributes.field("transpose", bool),
        dim_output_shape=stated if stated and min(stated) > 0 else (0,),
        groups=call.attributes.field("groups", int, 1),
    )


@converts("Pooling")
def _pooling(call: PrimitiveCall) -> Node:
    return apply(
        "Pooling",
        call.x,
        **_windows(call, call.shape("poolingWindowShape")),
        pool="average" if call.attributes.field("poolingType", int) else "max",
        ceil_out=call.attributes.field("ceilOutDim", bool, False),
        pool_include_pad=call.attributes.field("includePad", bool, False),
    )


@converts("ROIPooling")
def _roi_pooling(call: PrimitiveCall) -> Node:
    return apply(
        call.name,
        *call.inputs,
        roi_output_shape=call.shape("roiOutputShape"),
        feature_scale=call.attributes.field("spatialScale", float, 1 / 16),
        pool="average" if call.attributes.field("poolingType", int, 0) else "max",
    )


@converts("Unpooling")
def _unpooling(call: PrimitiveCall) -> Node:
    return apply("MaxUnpooling", *call.inputs, **_windows(call, call.shape("unpoolingWindowShape")))


@converts("BatchNormalization")
def _batch_normalization(call: PrimitiveCall) -> Node:
    count = [constant([0.0])] if len(call.inputs) == 5 else []
    return apply(
        "BatchNormalization",
        *call.inputs,
        *count,
        spatial=call.attributes.field("spatial", bool),
        normalization_time_constant=call.attributes.field("normalizationTimeConstant", float),
        blend_time_constant=call.attributes.field("blendTimeConstant", float),
        epsilon=call.attributes.field("epsilon", float),
        disable_regularization=call.attributes.field("disableRegularization", bool, False),
    )


@converts("EditDistanceError")
def _edit_distance(call: PrimitiveCall) -> Node:
    return apply(
        call.name,
        *call.inputs,
        sub_pen=call.attributes.field("SubstitutionPenalty", float),
        del_pen=call.attributes.field("DeletionPenalty", float),
        ins_pen=call.attributes.field("InsertionPenalty", float),
        squash_inputs=call.attributes.field("SquashInputs", bool),
        tokens_to_ignore=tuple(call.attributes.items_of("TokensToIgnore", int)),
    )


@converts("Crop")
def _crop(call: PrimitiveCall) -> Node:
    return apply(
        "Crop", *call.inputs, **dict(zip(("x_offset", "y_offset"), call.attributes.items_of("offset", int, [])))
    )


@converts("ConstantOp")
def _constant_like(call: PrimitiveCall) -> Node:
    return filled(call.attributes.field("fillValue", float), call.x)


def _indices(count: int) -> np.ndarray:
    if not 0 < count <= MAX_TABLE:
        raise BrainpyError(f"an axis of OneHot or Pad has from 1 to {MAX_TABLE} elements, not {count}")
    return np.arange(count)


@converts("OneHot")
def _one_hot(call: PrimitiveCall) -> Node:
    index = call.attributes.field("onehotAxis", Axis).index
    at = 0 if index < 0 else index
    require_axis(at + 1, (*dims(call.x), 1))
    classes = _indices(call.attributes.field("numClass", int)).reshape(-1, *[1] * at)
    return apply("Equal", with_new_axis(apply("Floor", call.x), at + 1), constant(classes))


@converts("Pad")
def _pad(call: PrimitiveCall) -> Node:
    """Mode 0 fills with a constant; modes 1 and 2 mirror the input, without and with its edge."""
    mode, node = call.attributes.field("paddingMode", int), apply("Pass", call.x)
    heads, feet = (call.attributes.items_of(key, int) for key in ("paddingHead", "paddingFoot"))
    for axis, (head, foot) in enumerate(zip(heads, feet), 1):
        if mode == 0:
            fill = call.attributes.field("paddingConstantValue", float)
            shape = (-1, *[1] * (axis - 1))
            before, after = (
                [constant(np.full(len(_indices(n)), fill).reshape(shape))] if n else [] for n in (head, foot)
            )
        else:
            edge = int(mode == 1)
            before = [_mirrored(node, axis, edge, head)] if head else []
            after = [_mirrored(node, axis, -edge - foot, foot)] if foot else []
        node = apply("RowStack", *before, node, *after, axis=axis)
    return node


def _mirrored(x: Node, axis: int, begin: int, count: int) -> Node:
    return apply("Slice", x, begin_index=(begin,), end_index=(begin + count,), axis=(axis,), stride=(-1,))
