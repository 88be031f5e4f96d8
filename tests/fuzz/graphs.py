"""Valid graphs and SavedModels with a few fields or bytes changed, through inspect, optimize and trt."""

import shutil

import tensorflow as tf
from google.protobuf import text_format
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import passes
from passes.cli.summary import summarize
from passes.formats import as_graph
from passes.formats.graphdef.parsing import parse
from passes.testing import graphs
from tests.formats.models import lookup, save_v1, save_v2, v1, v1_graph, vocabulary, weight
from tests.fuzz.messages import mutate
from tests.fuzz.target import BYTES, Target, may_refuse, spliced


def _generated_graphs():
    found = []

    @settings(phases=[Phase.generate])
    @given(graphs(max_motifs=3))
    def collect(case):
        found.append(case.graph_def)

    collect()
    return found


def _saved_models(folder):
    table, kernel, count = vocabulary(folder), tf.Variable(weight()), tf.Variable(0.0)

    def serve(x):
        y = tf.cond(x[0, 0] > 0, lambda: x @ kernel, lambda: x * count.assign_add(1.0))
        return lookup(table, y)

    yield save_v2(folder / "v2", serve, table=table, kernel=kernel, count=count)
    with v1_graph() as (session, x):
        parts = v1.get_variable("w", [64, 64], partitioner=v1.fixed_size_partitioner(2), use_resource=False)
        y = lookup(vocabulary(folder), x @ tf.convert_to_tensor(parts))
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        save_v1(folder / "v1", session, x, y, main_op=v1.tables_initializer(), assets_collection=assets)
    yield folder / "v1"


def _with_other_fields(content, random):
    message = parse(content)
    mutate(message, random)
    return message.SerializeToString(deterministic=True)


def inputs(folder):
    """The file to write, its content, and the command."""
    plain = [("graph.pb", content) for content in _generated_graphs()]
    files = [path / "saved_model.pb" for path in _saved_models(folder)]
    saved = [(str(file.relative_to(folder)), file.read_bytes()) for file in files]

    @st.composite
    def damaged(draw):
        random = draw(st.randoms(use_true_random=True))
        name, content = random.choice(random.choice([plain, plain, saved]))
        if random.random() < 0.9:
            content = _with_other_fields(content, random)
        else:
            as_text = random.random() < 0.5 and name == "graph.pb"
            content = text_format.MessageToBytes(parse(content)) if as_text else content
            content = draw(spliced(content, BYTES))
        return name, content, random.choice(["optimize", "optimize", "freeze", "trt"])

    return damaged()


def check(given, folder):
    name, content, command = given
    (folder / name).write_bytes(content)
    shutil.rmtree(folder / "out", ignore_errors=True)
    with may_refuse():
        model = passes.load(folder / name)
        summarize(model)
        if command == "freeze":
            as_graph(model)
        if command == "trt":
            passes.trt.convert(model, dry_run=True)
        else:
            passes.Pipeline.parse("default").run(model)
        model.save(folder / "out", force=True)
    if (folder / "out").is_file():
        (folder / "out").unlink()


TARGET = Target(inputs, check)
