"""Models of several operators or subgraphs."""

import numpy as np

from support.tflite_cases.case import RELU, case, normal, program, real
from support.tflite_models import Op, Subgraph, Tensor, constant, fed, options


def chain(x, *steps):
    """Each step is an operator's type, its other inputs and its options, and takes the result of the one before."""
    ops = []
    for type, others, settings in steps:
        ops.append(Op(type, [x, *others], [x := Tensor(x.type)], settings))
    return ops


def scaling(factor):
    x = Tensor(shape=(3,))
    return Subgraph([Op("MUL", [x, constant(factor)], [Tensor(shape=(3,))])], [x])


for taken in (False, True):
    branches = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    main = Subgraph([Op("IF", [fed([taken]), real(3)], [Tensor()], branches)])
    program("IF", main, scaling(2.0), scaling(-3.0))
call = options("StableHLOComposite", name="twice", decompositionSubgraphIndex=1, compositeAttributes=[0])
main = Subgraph([Op("STABLEHLO_COMPOSITE", [real(3)], [Tensor()], call)])
program("STABLEHLO_COMPOSITE", main, scaling(2.0), optimised=True)


def counting(start, other, type, step):
    """A loop that counts from `start` to 4, while `step` gives the operators that update `other`."""
    loop = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main = Op("WHILE", [fed(start), other], [Tensor("int32"), Tensor(type)], loop)
    seen, (index, carried) = ([Tensor("int32"), Tensor(type, other.shape)] for _ in range(2))
    condition = Subgraph([Op("LESS", [seen[0], constant(4)], [Tensor("bool")])], seen)
    advance, (ops, following) = Op("ADD", [index, constant(1)], [Tensor("int32")]), step(carried)
    return main, condition, Subgraph([advance, *ops], [index, carried], [*advance.outputs, following])


def doubled(x):
    return [Op("CONCATENATION", [x, x], [y := Tensor()], options("Concatenation"))], y


for start in (1, 4):
    main, *others = counting(start, real(3), "float32", doubled)
    program("WHILE", Subgraph([main]), *others)


def handle():
    return Op("VAR_HANDLE", [], [Tensor("resource")], options("VarHandle", container="", sharedName="total"))


def accumulate(resource, amount):
    before, after = Tensor(shape=(3,)), Tensor(shape=(3,))
    reading = [Op("READ_VARIABLE", [resource], [before]), Op("ADD", [before, amount], [after])]
    return [*reading, Op("ASSIGN_VARIABLE", [resource, after], [])]


def with_total(ops, init_index):
    """The main subgraph, in which `ops` gives the operators that use the variable, and the one that initializes it."""
    own, first = handle(), handle()
    once = Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=init_index))
    main = Subgraph([once, own, *ops(*own.outputs), Op("READ_VARIABLE", own.outputs, [Tensor(shape=(3,))])])
    return main, Subgraph([first, Op("ASSIGN_VARIABLE", [*first.outputs, constant([1.0, 2.0, 3.0])], [])])


program("variable", *with_total(lambda resource: accumulate(resource, real(3)), 1))
loop, *others = counting(1, Tensor("resource"), "resource", lambda x: (accumulate(x, constant(0.5)), x))
main, init = with_total(lambda resource: [Op("WHILE", [loop.inputs[0], resource], loop.outputs, loop.options)], 3)
program("variable", main, *others, init)
inner, choice = handle(), options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
x = Tensor(shape=(3,))
adding = Subgraph([inner, *accumulate(*inner.outputs, x), Op("NEG", [x], [Tensor()])], [x])
for taken in (False, True):
    main, init = with_total(lambda _, taken=taken: [Op("IF", [fed([taken]), real(3)], [Tensor()], choice)], 3)
    program("variable", main, adding, scaling(2.0), init)


def conv(filters, size, channels):
    weights = Op("DEQUANTIZE", [constant((normal(filters, size, size, channels) / 4).astype("float16"))], [Tensor()])
    settings = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=RELU)
    return weights, ("CONV_2D", [*weights.outputs, constant(normal(filters))], settings)


def image_network(x):
    """Float16 weights, and each kind of operator that can work with the channels first."""
    (first_weights, first), (second_weights, second) = conv(8, 3, 3), conv(4, 1, 18)
    stem = chain(x, first, ("PRELU", [constant(normal(1, 1, 8))], None))
    gate = chain(*stem[-1].outputs, ("MEAN", [constant([1, 2])], options("Reducer", keepDims=True)))
    rest = chain(
        *stem[-1].outputs,
        ("MUL", gate[-1].outputs, None),
        ("PAD", [constant([[0, 0], [0, 0], [0, 0], [0, 2]])], None),
        ("CONCATENATION", stem[0].outputs, options("Concatenation", axis=3)),
        ("MIRROR_PAD", [constant([[0, 0], [1, 0], [0, 2], [0, 0]])], options("MirrorPad")),
        ("RESIZE_BILINEAR", [constant([9, 5])], options("ResizeBilinear")),
        second,
        ("ADD", [constant(normal(5, 4))], None),
        ("SUM", [constant([1])], options("Reducer")),
    )
    return Subgraph([first_weights, second_weights, *stem, *gate, *rest])


program("image", image_network(real(2, 6, 7, 3)))
program("image", image_network(fed(normal(2, 6, 7, 3), shape=(-1, -1, -1, 3))))

x, sizes, rows, wanted = fed(normal(4, 6), shape=(-1, 6)), Tensor("int32"), Tensor("int32"), Tensor("int32")
first = options("StridedSlice", shrinkAxisMask=1)
flexible = [
    Op("SHAPE", [x], [sizes], options("Shape", outType=2)),
    Op("UNSORTED_SEGMENT_PROD", [sizes, constant([0, -1]), constant([2])], [products := Tensor("int32")]),
    Op("STRIDED_SLICE", [products, constant([0]), constant([1]), constant([1])], [rows], first),
    Op("PACK", [constant(-1), rows], [wanted], options("Pack", valuesCount=2)),
    Op("RESHAPE", [x, wanted], [Tensor()]),
]
program("sizes", Subgraph(flexible), optimised=True)
case("ADD", fed(np.zeros((0, 3), "float32"), shape=(-1, 3)), normal(3))
