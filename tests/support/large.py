"""A toy in the place of a large network: it has the same input and output, and reads how the bands move together."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from streamsv.verify.calibration import RATES, Fusion
from streamsv.verify.model import Model
from streamsv.verify.opinion import Opinion

SIZE = 16


def toy_network(n_bands=80):
    weights = np.random.default_rng(0).standard_normal((n_bands, SIZE)).astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["feats", "weights"], ["mixed"]),
        helper.make_node("Abs", ["mixed"], ["sizes"]),
        helper.make_node("ReduceMean", ["sizes"], ["embs"], axes=[1], keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("feats", TensorProto.FLOAT, [1, "frames", n_bands])]
    outputs = [helper.make_tensor_value_info("embs", TensorProto.FLOAT, [1, SIZE])]
    graph = helper.make_graph(nodes, "toy", inputs, outputs, [numpy_helper.from_array(weights, "weights")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def always_in_doubt(model):
    """The model with a second opinion that every accept must rest on. The toy's score adds about 0.5."""
    cohort = np.linalg.qr(np.random.default_rng(0).standard_normal((SIZE, SIZE)))[0].astype(np.float32)
    fusion = Fusion(np.array([1, 0.05, 0, 0, 0]), model.calibration.thresholds[-1])
    opinion = Opinion(np.zeros(SIZE), np.eye(SIZE), cohort, fusion)
    thresholds = np.where(RATES < 0.01, 1e6, model.calibration.thresholds)
    calibration = replace(model.calibration, thresholds=thresholds)
    return Model(model.bundle.replacing(large_network=toy_network(), opinion=opinion, calibration=calibration))
