"""Pipeline text: what parses must print as text that parses to the same."""

from hypothesis import strategies as st

from passes import Pipeline
from tests.fuzz.target import Target, may_refuse, spliced

_SAMPLES = [
    "inline,repeat(fold-constants{max-bytes=4096},cse),prune",
    'if{has-op=[Conv2D,"Mat Mul"]}(fold-scales), unless{has-op=If}(repeat{max-rounds=2}(cse))',
    'extract{inputs=[a:0,"b,c"],outputs=[d]},default,fast-math',
]
_WORDS = 'repeat if unless default cse max-rounds max-bytes has-op check true -1 0 1e999 nan "" "\\ud800" \\'
_PIECES = st.one_of(
    st.sampled_from([*_WORDS.split(), *',(){}[]=" \n']),
    st.text(max_size=3),
    st.builds(
        str.__mul__, st.sampled_from(["9", "(", "repeat(", "[", '"', '\\"']), st.sampled_from([40, 5000])
    ),
)


def inputs(folder):
    soup = st.lists(_PIECES, max_size=12).map("".join)
    return st.one_of(soup, *(spliced(sample, _PIECES) for sample in _SAMPLES))


def check(text, folder):
    pipeline = None
    with may_refuse():
        pipeline = Pipeline.parse(text)
        pipeline.check_order()
    assert pipeline is None or Pipeline.parse(str(pipeline)) == pipeline


TARGET = Target(inputs, check)
