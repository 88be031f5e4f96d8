"""TF-TRT's ops, which TensorFlow 2.18 and later do not define."""

from passes.ir import Model

ENGINE_OP = "TRTEngineOp"
CREATE_OP, CALIBRATION_OP = "CreateTRTResourceHandle", "GetCalibrationDataOp"
RESOURCE_OPS = (CREATE_OP, "InitializeTRTResource", "SerializeTRTResource", CALIBRATION_OP)


def uses_tftrt(model: Model) -> bool:
    ops = {ENGINE_OP, *RESOURCE_OPS}
    return any(node.written_op in ops for graph in model.graphs for node in graph)
