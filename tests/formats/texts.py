"""Graphs as text."""

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
DTYPE = 'attr { key: "dtype" value { type: DT_FLOAT } }'
PLACEHOLDER = f'node {{ name: "x" op: "Placeholder" {DTYPE} }}\n'


def unary(name, source, op="Relu"):
    return f'node {{ name: "{name}" op: "{op}" input: "{source}" {FLOAT} }}\n'


def constant(size, values="", name="c"):
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} {values} }}"
    return f'node {{ name: "{name}" op: "Const" {DTYPE} attr {{ key: "value" value {{ {tensor} }} }} }}\n'


RELU = PLACEHOLDER + unary("y", "x")
SAVED_MODEL = f"""meta_graphs {{ meta_info_def {{ tags: "serve" }} graph_def {{ {RELU} }}
    signature_def {{ key: "serving_default" value {{
        inputs {{ key: "x" value {{ name: "x:0" }} }}
        outputs {{ key: "y" value {{ name: "y:0" }} }} }} }} }}"""
