import numpy as np

from support.tflite_cases.case import case, normal, real, truths, whole
from support.tflite_models import fed, options

case("RESHAPE", real(2, 3, 4), [4, -1])
case("RESHAPE", real(2, 3, 4), fed([-1, 2, 2]))
case("RESHAPE", real(2, 3, 4), options=options("Reshape", newShape=[6, 4]))
case("SQUEEZE", real(1, 3, 1), options=options("Squeeze", squeezeDims=[-1]))
case("SQUEEZE", real(1, 3, 1), options=options("Squeeze"))
case("EXPAND_DIMS", real(2, 3), -1)
case("TRANSPOSE", real(2, 3, 4, 5), [0, 2, -1, 1])
case("SHAPE", real(2, 3), options=options("Shape", outType=2), out="int32")
case("RANK", real(2, 3), out="int32")
case("BROADCAST_TO", real(3, 1), [2, 3, 4])
case("BROADCAST_ARGS", fed([3, 1]), [2, 1, 4])
case("TILE", real(2, 3), [2, 3])
case("FILL", fed([2, 3]), 1.5, out="float32")
case("ZEROS_LIKE", real(2, 3))
case("RANGE", fed(9), 1, -3)
case("RANGE", fed(0.5), 2.0, 0.4)
case("CONCATENATION", real(2, 3), real(2, 1), normal(2, 2), options=options("Concatenation", axis=-1))
case("PACK", real(2, 3), real(2, 3), options=options("Pack", valuesCount=2, axis=-1))
case("UNPACK", real(2, 3, 4), options=options("Unpack", num=3, axis=-2), out=["float32"] * 3)
case("SPLIT", 1, real(2, 6), options=options("Split", numSplits=3), out=["float32"] * 3)
case("SPLIT_V", real(2, 6), [1, -1, 2], -1, options=options("SplitV", numSplits=3), out=["float32"] * 3)
case("SLICE", real(4, 6), [1, 2], [2, -1])
case("SLICE", real(4, 6), fed([1, 2]), fed([-1, 3]))
for begin, end, strides, masks in [
    ([1, -1, 0], [3, 0, 99], [1, -2, 2], {}),
    ([1, 2, 3], [2, 3, 1], [1, -1, -1], {"beginMask": 3, "endMask": 6}),
    ([-1, 1], [0, 3], [1, 1], {"shrinkAxisMask": 1}),
    ([0, 0, 1], [0, 0, 3], [1, 1, 1], {"ellipsisMask": 1, "newAxisMask": 2}),
    ([0, 0, 2], [0, 0, 3], [1, 1, 1], {"newAxisMask": 1, "ellipsisMask": 2, "shrinkAxisMask": 4}),
    ([1, 2, 1], [2, 2, 3], [1, 1, 1], {"offset": True}),
]:
    case("STRIDED_SLICE", real(4, 5, 6), begin, end, strides, options=options("StridedSlice", **masks))
case("STRIDED_SLICE", real(4, 5), fed([1, -3]), fed([3, 9]), [1, 1], options=options("StridedSlice"))
case("REVERSE_V2", real(2, 3, 4), [1, 2])
case("PAD", real(1, 2, 3, 2), [[0, 0], [1, 2], [0, 1], [2, 0]])
case("PADV2", real(2, 3), fed([[1, 2], [0, 1]]), [2.5])
for mode in (0, 1):
    case("MIRROR_PAD", real(3, 4), [[1, 2], [3, 1]], options=options("MirrorPad", mode=mode))
case("DILATE", real(2, 3), [2, 3], 1.5, optimised=True)
case("DEPTH_TO_SPACE", real(2, 2, 3, 8), options=options("DepthToSpace", blockSize=2))
case("SPACE_TO_DEPTH", real(2, 4, 6, 3), options=options("SpaceToDepth", blockSize=2))
case("SPACE_TO_BATCH_ND", real(2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]])
case("SPACE_TO_BATCH_ND", real(2, 4, 3), [2], [[1, 1]])
case("BATCH_TO_SPACE_ND", real(12, 2, 2, 3), [2, 3], [[1, 0], [0, 2]])

case("GATHER", real(3, 4, 5), whole(2, 3, low=0, high=4), options=options("Gather", axis=1))
case("GATHER", real(3, 4, 5), whole(3, 2, low=0, high=5), options=options("Gather", axis=-1, batchDims=1))
case("GATHER_ND", real(3, 4, 5), whole(6, 2, low=0, high=3))
case("EMBEDDING_LOOKUP", whole(4, low=0, high=7), normal(7, 3), out="float32")
case("SCATTER_ND", fed([[1], [3], [1]]), real(3, 2), [5, 2], out="float32")
case("SPARSE_TO_DENSE", fed([[0, 1], [2, 3]]), [3, 4], real(2), 0.5, options=options("SparseToDense"), out="float32")
case("SPARSE_TO_DENSE", fed([1, 3]), [5], 7, 2, options=options("SparseToDense"))
case("DYNAMIC_UPDATE_SLICE", real(3, 6, 2), real(2, 3, 2), fed([-1, 5, 0]), optimised=True)
case("SEGMENT_SUM", real(4, 3), fed([0, 0, 1, 2]))
for name in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{name}", real(5, 3), fed([2, 0, -1, 2, 0]), [4], optimised=True)
case("ONE_HOT", fed([[0, 2], [-1, 5]]), 3, 2.0, -1.0, options=options("OneHot", axis=1), out="float32")
case("WHERE", truths(3, 4), out="int64")
case("UNIQUE", whole(12, low=0, high=5), options=options("Unique"), out=["int32", "int32"])
case("REVERSE_SEQUENCE", real(3, 2, 4), fed(np.int64([2, 4, 0])), options=options("ReverseSequence", seqDim=2))
case("MATRIX_DIAG", real(2, 3))
case("MATRIX_SET_DIAG", real(2, 4, 3), real(2, 3))
case("MATRIX_SET_DIAG", real(3, 4), real(3))
