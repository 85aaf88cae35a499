"""NDL: what CNTK gets wrong and the conformance cases therefore cannot show, mistakes, limits and the parser."""

import random
from pathlib import Path

import pytest

import brainpy
from brainpy import log, ops
from brainpy.compiler.passes.optimize_loops import optimize_loops
from brainpy.compiler.passes.primitives import StepProduct
from brainpy.compiler.passes.rewrite import rewrite
from brainpy.config import load_config
from brainpy.errors import BrainpyError, Diagnostics
from brainpy.frontends import BuildSettings, Seeds, registry
from brainpy.frontends.ndl import expander
from brainpy.frontends.ndl.functions import NODES_ONLY
from brainpy.graph.loops import Loop, schedule

X = "x = Input(3, tag=feature)\n"
LSTM = """
Gate(v, h, n) = [
    W = Parameter(n, 3) ; R = Parameter(n, n) ; b = Parameter(n)
    s = Plus(Plus(Times(W, v), b), Times(R, h))
]
past = PastValue(8, h) ; kept = PastValue(8, c)
i = Gate(x, past, 8) ; f = Gate(x, past, 8) ; o = Gate(x, past, 8) ; g = Gate(x, past, 8)
c = Plus(ElementTimes(Sigmoid(f), kept), ElementTimes(Sigmoid(i), Tanh(g)))
h = ElementTimes(Sigmoid(o), Tanh(c), tag=output)
"""


def structure(network):
    return [(node.name, node.op, [source.name for source in node.inputs]) for node in network.nodes]


def test_nested_calls_are_built_in_place_and_take_seeds(build):
    network = build(
        X + "M(v, n) = [ t = Times(Parameter(n, 3), v) ]\na = M(Abs(x), 2)\nb = Negate(M(x, 4))\nlast = Parameter(1)",
        "randomSeedOffset = 10",
    )
    seeds = {node.dims: node.op.random_seed for node in network.nodes if node.op.learnable}
    assert seeds == {(2, 3): 11, (4, 3): 12, (1,): 13}
    assert network.node("a.t").inputs[1].op.name == "Abs"
    assert network.node("b").dims == (4,)


def test_macros_take_words_lists_and_optional_arguments(build):
    network = build(
        X + "n = 5\nM(how, gain=2) { W = Parameter(n, init=how, initValueScale=gain) }\n"
        "a = M(gaussian) ; b = M(heNormal, gain=3)\n"
        'Pool(v, window) { p = Pooling(v, "max", window, autoPadding=false) }\n'
        "photo = ImageInput(4, 4, 1, imageLayout=cudnn) ; c = Pool(photo, {2, 3})"
    )
    assert [(network.node(name).op.init, network.node(name).op.init_value_scale) for name in ("a.W", "b.W")] == [
        ("gaussian", 2),
        ("heNormal", 3),
    ]
    assert network.node("c.p").dims == (3, 2, 1)


def test_words_are_not_taken_for_nodes_of_the_same_name(build):
    Path("w.txt").write_text("1 2\n")
    network = build(
        X + 'W = Parameter(1, 2, init=fromFile, initFromFilePath="w.txt")\n'
        "M(output) = Abs(output, tag=output)\ny = M(x)"
    )
    assert network.node("W").value.ravel().tolist() == [1, 2]
    assert len(network.groups["output"]) == 1


def test_groups_list_macro_calls_then_functions_then_lists(build):
    network = build(
        X + "M(v) { r = Exp(v) }\nEvalNodes = (c : a)\nc = Abs(x)\na = Sin(x, tag=eval)\nb = M(x, tag=Eval)"
    )
    assert [node.name for node in network.groups["evaluation"]] == ["b.r", "a", "c"]


def test_renaming_a_macro_call_renames_its_nodes(build):
    network = build(X + "M(v) { r = Exp(v) }\nh = M(x)\nOutputNodes = h\ny = Abs(h.r)")
    assert network.groups["output"] == network.node("y").inputs == [network.node("OutputNodes.r")]


def test_what_cntk_ignores_or_misreads_gets_a_warning(build):
    with log.warnings_to(found := Diagnostics()):
        network = build(X + "a = Constant(-2) ; b = Constant( -2) ; W = Parameter(2, initValueScal=3, eval=false)")
    assert [network.node(name).op.value for name in "ab"] == [2, -2]
    assert [warning.hint for warning in found.warnings] == [
        "for a negative number, put a blank after the bracket: ( -2)",
        "did you mean 'initValueScale'?",
    ]


def test_every_function_has_an_operation_or_a_reason():
    assert [name for name in NODES_ONLY if ops.OLD_NAMES.get(name, name) not in {*ops.OPERATIONS, *ops.LEFT_OUT}] == []


def products_in_loops(network):
    roots = rewrite(network.groups["output"], False).outputs
    optimize_loops(roots, training=False)
    loops = [item for item in schedule(roots) if isinstance(item, Loop)]
    return [node.dims[0] for loop in loops for node in loop.nodes if isinstance(node.op, StepProduct)]


@pytest.mark.parametrize("past", ["past", "PastValue(8, h)"])
def test_the_gates_of_a_cell_share_one_product(build, past):
    assert products_in_loops(build(X + LSTM.replace("(x, past", f"(x, {past}"))) == [32]


def test_delays_with_other_initial_states_stay_apart(build):
    other = LSTM.replace("g = Gate(x, past", "g = Gate(x, PastValue(8, h, defaultHiddenActivity=0)")
    assert sorted(products_in_loops(build(X + other))) == [8, 24]


@pytest.mark.slow
def test_shared_delays_train_to_the_same_numbers_in_segments(cli):
    Path("d.ctf").write_text("".join(f"{step // 5} |x {step % 3} 1 -1\n" for step in range(10)))
    Path("c.cntk").write_text(
        "train = [ action = train ; modelPath = $name$ ; NDLNetworkBuilder = [ networkDescription = net.ndl ]\n"
        "truncated = true ; momentumAsTimeConstant = 0\n"
        "SGD = [ maxEpochs = 2 ; minibatchSize = 4 ; learningRatesPerSample = 0.5 ]\n"
        "reader = [ truncationLength = 2 ; deserializers = ({ type = CNTKTextFormatDeserializer ; file = d.ctf\n"
        "input = [ x = [ dim = 3 ; format = dense ] ] }) ] ]"
    )
    losses = []
    for name, past in (("one", "past"), ("many", "PastValue(8, h)")):
        criterion = "sq = SquareError(x, RowSlice(0, 3, h), tag=criterion)"
        Path("net.ndl").write_text(X + LSTM.replace("(x, past", f"(x, {past}") + criterion)
        losses.append(brainpy.run("c.cntk", name=name)[0].metrics["sq"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)


def test_the_simple_builders_gates_share_one_product(tmp_path):
    keys = "rnnType = LSTM ; layerSizes = 3:8:2 ; trainingCriterion = SquareError ; evalCriterion = SquareError"
    (tmp_path / "c.cntk").write_text(f"SimpleNetworkBuilder = [ {keys} ]")
    network = registry.build(load_config([str(tmp_path / "c.cntk")]), BuildSettings(), Seeds())
    assert products_in_loops(network) == [32]


MISTAKES = [
    "y = Plus(x, 1)",
    "y = Sigmod(x)",
    "y = Sum(x)",
    "y = ReduceElements(x)",
    "y = DummyCriterion(x, x, x)",
    "y = Abs(x + x)",
    "y = Abs(x) * 2",
    "y = Abs(x",
    "y =",
    "a = 1 b = 2",
    "Abs(x)",
    "// remark",
    "W = Parameter(n)\nn = 3",
    "W = Parameter(2, init=zero)",
    "W = Parameter($n$)",
    "y = RowSlice(x, 1)",
    "y = Abs(x, tag=outpt)",
    "a = b ; b = a ; y = Abs(a)",
    "M(v) = [\n  W = Parameter(2, 4)\n  t = Times(W, v)\n]\nh = M(x)",
    "M(v) = Abs(u)\nh = M(x)",
    "M(v) = Abs(v)\nh = M(x, x)",
    "M(v) = Abs(v)\nm(v) = Abs(v)",
    "M(v) = M(v)\nh = M(x)",
    "net = [ y = Abs(x) ]",
    "run = nte\nnet = [ y = Abs(x) ]",
    "a = Abs(b) ; b = Abs(a)",
]


def test_mistakes(build, snapshot):
    shown = []
    for text in MISTAKES:
        with pytest.raises(BrainpyError) as caught:
            build(X + text)
        shown.append(str(caught.value))
    snapshot("ndl", "\n\n".join(shown))


def test_macros_that_multiply_meet_the_limit(build, monkeypatch):
    monkeypatch.setattr(expander, "MAX_NODES", 500)
    macros = "M0(v) = Abs(v)\n" + "".join(f"M{i + 1}(v) = Plus(M{i}(v), M{i}(v))\n" for i in range(60))
    with pytest.raises(BrainpyError, match="more than 500 calls"):
        build(X + macros + "y = M60(x)")


def test_depth_needs_no_recursion(build):
    assert len(build(X + "y = " + "Abs(" * 1500 + "x" + ")" * 1500).nodes) == 1501


@pytest.mark.parametrize("seed", range(5))
def test_layout_and_letter_case_change_nothing(build, seed):
    rng = random.Random(seed)
    spellings = {
        " ; ": [";", "\n", " # remark\r\n\r\n", "\t;\n"],
        ", ": [",", " ,\t", ",\n  ", " : "],
        " = [": [" = [", "\n[", "=[\n", " [", " =\n["],
        "Plus": ["plus", "PLUS"],
        "(x": ["(X", "( x", '("x"'],
    }
    text = X + LSTM
    for plain, others in spellings.items():
        first, *pieces = text.split(plain)
        choices = others[:-1] if plain == ", " else others  # After a colon, `key=value` would not be an argument.
        text = first + "".join(rng.choice(choices) + piece for piece in pieces)
    assert structure(build("\ufeff" + text)) == structure(build(X + LSTM))


def test_a_damaged_script_builds_or_gets_a_placed_error(build):
    rng, pieces = random.Random(0), [*'()[]{},;:="#$*.-\n ', "x", "0", "1e99", "Gate", "tag=", "run=a\n", "Input("]
    for _ in range(300):
        text = X + LSTM
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.choice([0, 1, 1, 6]) :]
        try:
            build(text)
        except BrainpyError as error:
            assert error.span, text
