import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from passes import GraphpassError, Pipeline
from passes.manager.syntax import format_options

MANY = settings(max_examples=settings().max_examples * 15)
WORDS = "cse default repeat if unless extract inline has-op check max-rounds outputs force true 3 -1 1e999"
TOKENS = st.sampled_from([*WORDS.split(), *',(){}=[]" \\\n']) | st.text(max_size=3)

steps = st.one_of(
    st.sampled_from(["cse", "default", "inline{force=true,max-nodes=3}"]),
    st.lists(st.text()).map(lambda names: "extract" + format_options({"outputs": tuple(names)})),
)
groups = st.sampled_from(["repeat", "repeat{max-rounds=2}", "if{has-op=A}", "unless{has-op=[A,B]}"])
pipelines = st.recursive(
    steps,
    lambda inner: st.lists(inner, min_size=1).map(" , ".join) | st.builds("{}({})".format, groups, inner),
    max_leaves=6,
)


@given(pipelines)
def test_any_pipeline_prints_as_text_that_parses_back(text):
    pipeline = Pipeline.parse(text)
    assert str(Pipeline.parse(str(pipeline))) == str(pipeline)


@given(st.lists(st.text()))
def test_any_text_survives_as_an_option(names):
    (step,) = Pipeline.parse("extract" + format_options({"outputs": tuple(names)}))._items
    assert step.options == {"outputs": tuple(names)}


@MANY
@given(
    st.lists(TOKENS).map("".join)
    | st.builds(
        lambda text, at, token: text[:at] + token + text[at + 1 :], pipelines, st.integers(0, 40), TOKENS
    )
)
def test_fuzzed_text_parses_or_is_refused(text):
    pipeline = None
    with contextlib.suppress(GraphpassError):
        pipeline = Pipeline.parse(text)
    assert pipeline is None or Pipeline.parse(str(pipeline)) == pipeline
