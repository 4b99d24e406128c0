"""Every ONNX node case that one of the tensor ops can express, through the server."""

import numpy as np
import onnx
from cases import assert_matches
from rpc import F32, I8, PLAIN, step
from support import ONNX_NODES, need

BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
}
UNARY = ["Abs", "Sqrt", "Exp", "Log", "Erf", "Sin", "Cos", "Tan", "Sigmoid", "Relu"]
REDUCE = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceL2": "l2_norm",
}


def one(op, **fields):
    return [step(op, ">0", **fields)]


def slice_steps(x, starts, ends, axes=None, steps=None):
    axes = range(len(starts)) if axes is None else axes.tolist()
    steps = [1] * len(starts) if steps is None else steps.tolist()
    ranges = [
        range(x.shape[a])[s:e:k] for a, s, e, k in zip(axes, starts, ends, steps, strict=True)
    ]
    return one(
        "slice",
        input=x,
        axis=list(axes),
        start=[r.start for r in ranges],
        length=[len(r) for r in ranges],
        step=steps,
    )


def reduce_steps(op, x, axes, attributes):
    axes = attributes.get("axes", []) if axes is None else axes.tolist()
    if not axes and attributes.get("noop_with_empty_axes"):
        return one("copy", input=x)
    return one(op, input=x, axes=axes, keep_dims=bool(attributes.get("keepdims", 1)))


def arg_steps(op, x, attributes):
    axis, keep_dims = attributes.get("axis", 0), bool(attributes.get("keepdims", 1))
    if not attributes.get("select_last_index"):
        return one(op, input=x, axis=axis, keep_dims=keep_dims)
    return [
        step("slice", "reversed", input=x, axis=axis, step=-1),
        step(op, "from_end", input="reversed", axis=axis, keep_dims=keep_dims),
        *one("subtract", a=x.shape[axis] - 1, b="from_end"),
    ]


def pow_steps(base, exponent, result):
    common = np.result_type(base, exponent)
    return [
        step("cast", "base", input=base, dtype=common),
        step("cast", "exponent", input=exponent, dtype=common),
        step("pow", "power", base="base", exponent="exponent"),
        *one("cast", input="power", dtype=result),
    ]


def steps_for(kind, inputs, attributes, expected):
    """None if no op has that meaning. ONNX's shape arithmetic is taken from `expected`."""
    x, y, z = [*inputs, None, None, None][:3]
    get, result = attributes.get, expected[0]
    several = " ".join(f">{i}" for i in range(len(expected)))
    if kind in BINARY:
        return one(BINARY[kind], a=x, b=y)
    if kind in UNARY:
        return one(kind.lower(), input=x)
    if kind in REDUCE:
        return reduce_steps(REDUCE[kind], x, y, attributes)
    match kind:
        case "Identity":
            return one("copy", input=x)
        case "Cast" | "CastLike":
            return one("cast", input=x, dtype=result.dtype)
        case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
            return one("reshape", input=x, shape=result.shape)
        case "Slice":
            return slice_steps(*inputs)
        case "Transpose":
            return one("transpose", input=x, perm=get("perm"))
        case "Concat":
            return one("concat", inputs=inputs, axis=get("axis"))
        case "Split":
            sizes = [part.shape[get("axis", 0)] for part in expected]
            return [step("split", several, input=x, axis=get("axis"), sizes=sizes)]
        case "Tile":
            return one("tile", input=x, repeats=y.tolist())
        case "Expand":
            return [step("fill", "zeros", shape=y.tolist()), *one("add", a=x, b="zeros")]
        case "Gather":
            return one("gather", input=x, indices=y, axis=get("axis"))
        case "Neg":
            return one("multiply", a=x, b=-1)
        case "Reciprocal":
            return one("divide", a=1, b=x)
        case "Sum" if len(inputs) > 1:
            return one("add", a=x, b=y, accumulate=z)
        case "Max" | "Min" if len(inputs) == 2:
            return one("clip", input=x, **{"min" if kind == "Max" else "max": y})
        case "Pow":
            return pow_steps(x, y, result.dtype)
        case "Clip":
            return one("clip", input=x, min=y, max=z)
        case "Where":
            return one("where", condition=x, a=y, b=z)
        case "Softmax":
            return one("softmax", input=x, axis=get("axis"))
        case "ArgMax" | "ArgMin":
            return arg_steps(kind.lower(), x, attributes)
        case "GlobalAveragePool" | "GlobalMaxPool":
            return one("max" if "Max" in kind else "mean", input=x, axes=[2, 3], keep_dims=True)
        case "TopK":
            return [
                step(
                    "top_k",
                    several,
                    input=x,
                    k=y.item(),
                    axis=get("axis"),
                    smallest=not get("largest", 1),
                )
            ]
        case "MatMul" | "Gemm":
            flips = {"transpose_a": bool(get("transA")), "transpose_b": bool(get("transB"))}
            return one(
                "matmul", a=x, b=y, accumulate=z, alpha=get("alpha"), beta=get("beta"), **flips
            )
        case "Range":
            return one("arange", start=x.item(), stop=y.item(), step=z.item(), dtype=x.dtype)
        case "ConstantOfShape":
            value = onnx.numpy_helper.to_array(get("value")).item()
            return one("fill", shape=x.tolist(), dtype=result.dtype, value=value)
        case "EyeLike" if not get("k"):
            return one("fill_diagonal", shape=x.shape, dtype=result.dtype)
        case "DequantizeLinear" if x.dtype == I8 and z is None:
            return one("dequantize", input=x, scales=y)
    return None


def load_case(folder):
    graph = onnx.load(folder / "model.onnx").graph
    if len(graph.node) != 1:
        return None
    arrays = {}
    for prefix, declared in [("input", graph.input), ("output", graph.output)]:
        for i, info in enumerate(declared):
            if not info.type.HasField("tensor_type"):
                return None
            array = onnx.numpy_helper.to_array(
                onnx.load_tensor(folder / "test_data_set_0" / f"{prefix}_{i}.pb")
            )
            if info.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
                array = array.view("bfloat16")
            if array.dtype not in PLAIN:
                return None
            arrays[info.name] = array
    node = graph.node[0]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    expected = [arrays[name] for name in node.output if name]
    steps = steps_for(node.op_type, [arrays.get(name) for name in node.input], attributes, expected)
    return steps and (steps, expected)


def test_node_cases(rpc, device, report):
    folders = sorted(need(ONNX_NODES).iterdir())
    cases = {folder.name: case for folder in folders if (case := load_case(folder))}
    failures = []
    for name, (steps, expected) in cases.items():
        # That data truncates to bf16, where the standard, and cast, round.
        ulps = 1 if "to_BFLOAT16" in name else 16 * (expected[0].dtype == F32)
        try:
            for actual, wanted in zip(rpc.run(steps).values(), expected, strict=True):
                assert_matches(actual, wanted, name, ulps, scale=0.1)
        except Exception as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
    assert len(cases) > 250
    report(
        f"ONNX on {device}: {len(cases)} of {len(folders)} node cases map to a tensor op, and pass"
    )
