import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from rgbd_edge.export.folding import fold_linear_layers
from rgbd_edge.export.graph import GraphIndex

PADDED = "<pads=[1,1,1,1]>"
# Each: the nodes, their weights' shapes, and the convolutions that must be left.
CASES = {
    "into a narrow reader": ("m = Conv(x, A, a) y = Conv(m, B, b)", [(6, 8, 1, 1), (2, 6, 1, 1)], 1),
    "bias, no padding": ("m = Conv(x, A, a) y = Conv(m, B, b)", [(8, 8, 1, 1), (2, 8, 3, 3)], 1),
    "padding, no bias": (f"m = Conv(x, A) y = Conv{PADDED}(m, B, b)", [(8, 8, 1, 1), (2, 8, 3, 3)], 1),
    "padding and bias": (f"m = Conv(x, A, a) y = Conv{PADDED}(m, B)", [(8, 8, 1, 1), (2, 8, 3, 3)], 2),
    "dearer": (f"m = Conv(x, A) y = Conv{PADDED}(m, B)", [(4, 8, 1, 1), (8, 4, 3, 3)], 2),
    "activated": ("m = Conv(x, A) r = Relu(m) y = Conv(r, B)", [(6, 8, 1, 1), (2, 6, 1, 1)], 2),
    "depthwise": ("m = Conv(x, A) y = Conv<group=8>(m, B)", [(8, 8, 1, 1), (8, 1, 3, 3)], 2),
    "also read as it is": ("m = Conv(x, A) n = Conv(m, B) y = Add(m, n)", [(8, 8, 1, 1)] * 2, 2),
    "two readers": (
        "m = Conv(x, A, a) p = Conv(m, B, b) q = Conv(m, C) y = Mul(p, q)",
        [(6, 8, 1, 1), (2, 6, 1, 1), (2, 6, 1, 1)],
        2,
    ),
    "into a matrix product": (
        "m = Conv(x, A) t = Transpose<perm=[0,2,3,1]>(m) y = MatMul(t, B)",
        [(6, 8, 1, 1), (6, 2)],
        0,
    ),
    "into a producer": (f"m = Conv{PADDED}(x, A, a) y = Conv(m, B, b)", [(6, 8, 3, 3), (2, 6, 1, 1)], 1),
    "into stacked producers": (
        "p = Conv(x, A, a) q = Conv(x, B, b) s = Concat<axis=1>(p, q) y = Conv(s, C, c)",
        [(3, 8, 1, 1), (4, 8, 1, 1), (3, 7, 1, 1)],
        2,
    ),
}


@pytest.mark.parametrize(("nodes", "shapes", "left"), CASES.values(), ids=CASES)
def test_folds_only_what_is_exact_and_cheaper(nodes, shapes, left):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 19]> g (float[1,8,5,5] x) => (float[1,?,?,?] y) {{ {nodes} }}'
    )
    for node in model.graph.node:
        node.name = node.output[0]
    for letter, shape in zip("ABC", shapes, strict=False):
        for name, sides in (letter, shape), (letter.lower(), shape[:1]):
            values = random.normal(size=sides).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))

    folded = fold_linear_layers(model)

    onnx.checker.check_model(folded, full_check=True)
    before, after = (GraphIndex(one).multiplications() for one in (model, folded))
    assert len(after) == left
    assert folded is model or sum(after.values()) < sum(before.values())
    inputs = {"x": random.normal(size=(1, 8, 5, 5)).astype(np.float32)}
    expected, found = (ReferenceEvaluator(one).run(None, inputs)[0] for one in (model, folded))
    np.testing.assert_allclose(found, expected, atol=1e-4)
