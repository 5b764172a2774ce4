"""The numbers and the layouts of TFLite's schema, version 3. `flatbuffer.fields` explains a layout."""

from __future__ import annotations

from tensorglass.ir.dtypes import DType

IDENTIFIER, VERSION = b"TFL3", 3

MODEL = "version:I codes:tables subgraphs:tables description:text buffers:tables - - signatures:tables"
OPERATOR_CODE = "short_code:b custom_code:text - code:i"
SUBGRAPH = "tensors:tables inputs:[i] outputs:[i] operators:tables"
TENSOR = (
    "shape:[i] type:b buffer:I name:text quantization:table is_variable:? sparsity:table shape_signature:[i] "
    "has_rank:? - external_buffer:I"
)
QUANTIZATION = "- - scales:[f] zero_points:[q] details_type:B details:table axis:i"
BLOCKWISE_QUANTIZATION = "scales:i zero_points:i block_size:i"
SPARSITY = "traversal_order:[i] block_map:[i] levels:tables"
SPARSE_LEVEL = "is_sparse:? size:i segments_type:B segments:table indices_type:B indices:table"
SPARSE_VECTORS = {1: "values:[i]", 2: "values:[H]", 3: "values:[B]"}
OPERATOR = (
    "code:I inputs:[i] outputs:[i] options_type:B options:table custom_options:bytes - - - - - "
    "second_options_type:B second_options:table"
)
BUFFER = "data:bytes offset:Q size:Q"
SIGNATURE = "inputs:tables outputs:tables key:text - subgraph:I"
TENSOR_MAP = "name:text tensor:I"

TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant uint32
    uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905
DTYPES = {dtype.label: dtype for dtype in DType if dtype.label in TYPES}

BUILTIN_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
    STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905

SECOND_UNION = 256
"""Added to the type of options that are in an operator's second union, which was opened as the first filled up."""

_OPTIONS = [
    (1, "CONV_2D", "padding:b stride_w:i stride_h:i activation:b dilation_w:i=1 dilation_h:i=1"),
    (2, "DEPTHWISE_CONV_2D", "padding:b stride_w:i stride_h:i multiplier:i activation:b dilation_w:i=1 dilation_h:i=1"),
    (5, "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", "padding:b stride_w:i stride_h:i width:i height:i activation:b"),
    (6, "SVDF", "rank:i activation:b"),
    (7, "RNN", "activation:b"),
    (8, "FULLY_CONNECTED", "activation:b weights_format:b keep_dims:?"),
    (9, "SOFTMAX", "beta:f"),
    (10, "CONCATENATION", "axis:i activation:b"),
    (11, "ADD", "activation:b"),
    (13, "LOCAL_RESPONSE_NORMALIZATION", "radius:i bias:f alpha:f beta:f"),
    (14, "LSTM", "activation:b cell_clip:f projection_clip:f kernel_type:b"),
    (15, "RESIZE_BILINEAR", "- - align_corners:? half_pixel_centers:?"),
    (17, "RESHAPE", "new_shape:[i]"),
    (19, "SPACE_TO_DEPTH", "block_size:i"),
    (21, "MUL", "activation:b"),
    (23, "GATHER", "axis:i batch_dims:i"),
    (27, "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", "keep_dims:?"),
    (28, "SUB", "activation:b"),
    (29, "DIV", "activation:b"),
    (30, "SQUEEZE", "axes:[i]"),
    (31, "UNIDIRECTIONAL_SEQUENCE_RNN", "time_major:? activation:b"),
    (32, "STRIDED_SLICE", "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?"),
    (49, "TRANSPOSE_CONV", "padding:b stride_w:i stride_h:i activation:b"),
    (58, "FAKE_QUANT", "min:f max:f bits:i narrow_range:?"),
    (59, "PACK", "- axis:i"),
    (61, "ONE_HOT", "axis:i"),
    (64, "UNPACK", "- axis:i"),
    (69, "BIDIRECTIONAL_SEQUENCE_LSTM", "activation:b cell_clip:f projection_clip:f merge:? time_major:?=1"),
    (70, "BIDIRECTIONAL_SEQUENCE_RNN", "time_major:? activation:b merge:?"),
    (71, "UNIDIRECTIONAL_SEQUENCE_LSTM", "activation:b cell_clip:f projection_clip:f time_major:?"),
    (74, "RESIZE_NEAREST_NEIGHBOR", "align_corners:? half_pixel_centers:?"),
    (75, "LEAKY_RELU", "alpha:f"),
    (77, "MIRROR_PAD", "symmetric:?"),
    (87, "REVERSE_SEQUENCE", "sequence_axis:i batch_axis:i"),
    (92, "IF", "then_subgraph:i else_subgraph:i"),
    (93, "WHILE", "condition_subgraph:i body_subgraph:i"),
    (94, "DEPTH_TO_SPACE", "block_size:i"),
    (101, "BATCH_MATMUL", "adjoint_x:? adjoint_y:?"),
    (102, "CUMSUM", "exclusive:? reverse:?"),
    (103, "CALL_ONCE", "init_subgraph:i"),
    (
        106,
        "CONV_3D CONV_3D_TRANSPOSE",
        "padding:b stride_d:i stride_w:i stride_h:i activation:b dilation_d:i=1 dilation_w:i=1 dilation_h:i=1",
    ),
    (111, "VAR_HANDLE", "container:text name:text"),
    (114, "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", "seed:q seed2:q"),
    (115, "BUCKETIZE", "boundaries:[f]"),
    (116, "GELU", "approximate:?"),
    (SECOND_UNION + 21, "STABLEHLO_COMPOSITE", "- decomposition_subgraph:i"),
]
OPTIONS = {name: (type, layout) for type, names, layout in _OPTIONS for name in names.split()}
"""For each operator that has options which matter, their type in the union and their layout."""
