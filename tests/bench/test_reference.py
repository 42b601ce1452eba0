import pytest
from toy_model import SPEC, ToyDataset, toy_graph

from rgbd_edge.bench.reference import compare
from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({"gain": 0.98}, []),
        ({"shift_px": 2}, ["boxes overlap", "AP falls"]),
        ({"gain": 0}, ["scores differ", "only 0 of 4 boxes", "AP falls"]),
    ],
)
def test_each_level_reports_its_own_fault(change, faults):
    dataset = ToyDataset()
    model = OnnxRuntimeBackend(toy_graph(SPEC.replace(precision="int8"), **change))
    frames = [sample.frame for sample in dataset]
    reference = OnnxRuntimeBackend(toy_graph())
    accuracies = accuracy_on(reference, dataset), accuracy_on(model, dataset)
    result = compare(model, reference, "r", frames, accuracies)
    assert (result.passed, result.precision, result.reference_ap) == (not faults, "int8", 1)
    assert [found[: len(fault)] for fault, found in zip(faults, result.faults, strict=True)] == faults
