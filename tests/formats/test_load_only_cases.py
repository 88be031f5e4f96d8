"""Real files that stock TensorFlow cannot run: custom ops, training graphs, no checkpoint."""

import json

import passes
from passes.cli import main
from passes.formats.graphdef.parsing import SavedModel, parse
from passes.formats.saved_model.locating import model_file
from passes.ir.check import find_faults


def normalized(path):
    """Without what means nothing: the library's order, and the spelling of `:0` and of empty lists."""
    message = parse(model_file(path).read_bytes())
    is_saved_model = isinstance(message, SavedModel)
    for graph in [each.graph_def for each in message.meta_graphs] if is_saved_model else [message]:
        for node in graph.node:
            node.input[:] = [name.removesuffix(":0") for name in node.input]
        graph.library.function.sort(key=lambda each: each.signature.name)
        for function in graph.library.function:
            if "_input_shapes" in function.attr:
                function.attr["_input_shapes"].list.SetInParent()
            for position in [at for at, attrs in function.arg_attr.items() if not attrs.attr]:
                del function.arg_attr[position]
    return message


def other_files(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path != model_file(folder)]
    return {path.relative_to(folder): path.read_bytes() for path in files if path.name != "fingerprint.pb"}


def test_each_loses_nothing_and_optimizes_to_a_model_with_no_new_fault(cases, tmp_path, capsys):
    files = sorted((cases / "load-only").glob("*/case.json"))
    assert files
    for file in files:
        case = json.loads(file.read_text())
        source, out, tags = file.parent / case["graph"], tmp_path / file.parent.name, case.get("tags", [])
        model = passes.load(source, tags=tags)
        model.save(out)
        assert normalized(out) == normalized(source), file
        assert not source.is_dir() or other_files(out) == other_files(source), file

        code = main(["optimize", str(source), "-o", str(out), "--force", *(f"--tags={tag}" for tag in tags)])
        assert code == 0, capsys.readouterr().err
        before, after = ({f.problem for f in find_faults(m)} for m in (model, passes.load(out, tags=tags)))
        assert after <= before, file
