"""Models of one CudnnRNN op, built without TensorFlow."""

from dataclasses import dataclass

import numpy as np

import passes
from passes.formats import graph_def_bytes
from passes.ir import DType, Model, ShapeAttr, Tensor

STEPS, BATCH, INPUTS, UNITS = 5, 3, 6, 8


@dataclass(frozen=True)
class CudnnLayers:
    mode: str = "lstm"
    layers: int = 1
    directions: int = 1
    time_major: bool = True
    lengths: tuple[int, ...] | None = None
    projection: int = 0
    op: str = "CudnnRNNV3"

    def inputs(self):
        """The sequence and the states, with time and layers first."""
        rng, count = np.random.default_rng(0), self.layers * self.directions
        shapes = [(STEPS, BATCH, INPUTS), (count, BATCH, self.projection or UNITS), (count, BATCH, UNITS)]
        return [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes[: 2 + (self.mode == "lstm")]]

    def laid_out(self, arrays):
        """As the op takes or gives them. TensorFlow only relabels the axes of batch-major states."""
        sequence, *states = arrays
        if self.time_major:
            return [sequence, *states]
        return [sequence.swapaxes(0, 1).copy(), *(each.reshape(BATCH, -1, each.shape[2]) for each in states)]

    def model(self, params, **attrs):
        """The model and its feeds. Its outputs are `out0` and so on."""
        model = Model()
        graph, feeds = model.graph, dict(zip("xhc", self.laid_out(self.inputs())))
        if self.lengths:
            feeds["lengths"] = np.int32(self.lengths)

        def constant(array):
            tensor = Tensor.of(array)
            return graph.add("Const", (), {"value": tensor, "dtype": tensor.dtype}).output

        fed = {}
        for name, array in feeds.items():
            declared = {
                "dtype": DType.INT32 if name == "lengths" else DType.FLOAT32,
                "shape": ShapeAttr(array.shape),
            }
            fed[name] = graph.add("Placeholder", (), declared, name=name).output
        inputs = [fed["x"], fed["h"], fed.get("c") or constant(np.float32(0)), constant(params)]
        attrs |= {
            "rnn_mode": self.mode,
            "direction": "bidirectional" if self.directions == 2 else "unidirectional",
        }
        if self.op == "CudnnRNNV3":
            inputs.append(fed.get("lengths") or constant(np.full(BATCH, STEPS, np.int32)))
            attrs |= {"time_major": self.time_major, "num_proj": self.projection}
        results = graph.add(self.op, inputs, attrs).outputs[: len(self.inputs())]
        outputs = [graph.add("Identity", [each], name=f"out{each.index}").name for each in results]
        graph.set_interface(feeds, outputs)
        return passes.load(graph_def_bytes(model), inputs=list(feeds), outputs=outputs), feeds


VARIANTS = [
    CudnnLayers(op="CudnnRNN"),
    CudnnLayers("gru", layers=2, op="CudnnRNNV2"),
    CudnnLayers("lstm", layers=2, directions=2, lengths=(5, 1, 3)),
    CudnnLayers("gru", layers=3, directions=2, time_major=False, lengths=(2, 4, 3)),
    CudnnLayers("lstm", layers=2, directions=2, time_major=False, projection=4),
    CudnnLayers("rnn_tanh", layers=2, directions=2),
    CudnnLayers("rnn_relu", time_major=False, lengths=(5, 2, 2)),
]
