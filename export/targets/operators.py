"""The ONNX operators that each TensorRT release parses, from the tables of NVIDIA's onnx-tensorrt."""

import onnx

_SINCE = {
    (8, 2): """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Celu
        Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div
        Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gemm
        GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual HardSigmoid Identity If
        InstanceNormalization IsNaN LRN LSTM LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool
        MatMul Max MaxPool Mean Min Mul Neg Not Or PRelu Pad Pow QuantizeLinear RNN Range ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
        Resize ReverseSequence Round Scan ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax
        Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose
        Unsqueeze Where""",
    (8, 5): """GridSample HardSwish MeanVarianceNormalization Mod NonMaxSuppression NonZero OneHot Reciprocal RoiAlign
        Shrink Trilu Xor""",
    (8, 6): "GroupNormalization IsInf LayerNormalization",
    (10, 1): "CastLike DeformConv Gelu Hardmax Mish",
}


def of_tensorrt(release: tuple[int, ...]) -> frozenset[str]:
    return frozenset(op for since, ops in _SINCE.items() if since <= release for op in ops.split())


def spelled(name: str) -> str:
    """A standard operator's name, from any letter case."""
    for schema in onnx.defs.get_all_schemas():
        if schema.name.lower() == name.lower():
            return schema.name
    raise ValueError(f"{name!r} is no ONNX operator")
