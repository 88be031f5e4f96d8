"""The part of TF Serving's messages that the server uses, declared on the private descriptor pool."""

from google.protobuf import descriptor_pb2

from passes.ir.schema import Proto, message_class, pool

PACKAGE = "tensorflow.serving"

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"string": _Field.TYPE_STRING, "int64": _Field.TYPE_INT64}
_IMPORTS = [
    "google/protobuf/any.proto",
    "google/protobuf/wrappers.proto",
    "tensorflow/core/framework/tensor.proto",
    "tensorflow/core/protobuf/meta_graph.proto",
    "xla/tsl/protobuf/error_codes.proto",
]
_STATES = {"UNKNOWN": 0, "START": 10, "LOADING": 20, "AVAILABLE": 30, "UNLOADING": 40, "END": 50}
_SPEC = "model_spec", 1, "ModelSpec"
# Each field's name, number and type. The keys of a map are strings.
MESSAGES = {
    "ModelSpec": [
        ("name", 1, "string"),
        ("version", 2, ".google.protobuf.Int64Value"),
        ("signature_name", 3, "string"),
        ("version_label", 4, "string"),
    ],
    "PredictRequest": [
        _SPEC,
        ("inputs", 2, "map .tensorflow.TensorProto"),
        ("output_filter", 3, "repeated string"),
    ],
    "PredictResponse": [("outputs", 1, "map .tensorflow.TensorProto"), ("model_spec", 2, "ModelSpec")],
    "PredictLog": [("request", 1, "PredictRequest")],
    "PredictionLog": [("predict_log", 6, "PredictLog")],
    "SignatureDefMap": [("signature_def", 1, "map .tensorflow.SignatureDef")],
    "GetModelMetadataRequest": [_SPEC, ("metadata_field", 2, "repeated string")],
    "GetModelMetadataResponse": [_SPEC, ("metadata", 2, "map .google.protobuf.Any")],
    "StatusProto": [("error_code", 1, ".tensorflow.error.Code"), ("error_message", 2, "string")],
    "ModelVersionStatus": [("version", 1, "int64"), ("state", 2, "State"), ("status", 3, "StatusProto")],
    "GetModelStatusRequest": [_SPEC],
    "GetModelStatusResponse": [("model_version_status", 1, "repeated ModelVersionStatus")],
}


def _add_field(message: Proto, name: str, number: int, declared: str) -> None:
    label, _, kind = declared.rpartition(" ")
    if label == "map":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, kind)
        kind = entry.name
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if label else _Field.LABEL_OPTIONAL
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        field.type = _Field.TYPE_ENUM if kind.endswith(("Code", "State")) else _Field.TYPE_MESSAGE
        field.type_name = kind


def _declare() -> None:
    file = descriptor_pb2.FileDescriptorProto(
        name="graphpass/serving.proto", package=PACKAGE, syntax="proto3", dependency=_IMPORTS
    )
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields:
            _add_field(message, *field)
        if name == "ModelVersionStatus":
            states = message.enum_type.add(name="State")
            for state, number in _STATES.items():
                states.value.add(name=state, number=number)
    pool.Add(file)


_declare()

ModelSpec = message_class(f"{PACKAGE}.ModelSpec")
PredictRequest = message_class(f"{PACKAGE}.PredictRequest")
PredictResponse = message_class(f"{PACKAGE}.PredictResponse")
PredictionLog = message_class(f"{PACKAGE}.PredictionLog")
SignatureDefMap = message_class(f"{PACKAGE}.SignatureDefMap")
GetModelMetadataRequest = message_class(f"{PACKAGE}.GetModelMetadataRequest")
GetModelMetadataResponse = message_class(f"{PACKAGE}.GetModelMetadataResponse")
GetModelStatusRequest = message_class(f"{PACKAGE}.GetModelStatusRequest")
GetModelStatusResponse = message_class(f"{PACKAGE}.GetModelStatusResponse")
