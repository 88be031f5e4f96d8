"""A program that registered a name before a release took it keeps working."""

import pytest

from bindings import tensorrt
from passes import GraphpassError, Pipeline, register_condition, register_pass, register_pipeline
from passes.manager import registry
from passes.trt import convert
from tests.manager.models import chain

pytestmark = pytest.mark.usefixtures("scratch_registry")


def test_a_users_text_means_theirs_and_default_keeps_the_built_in():
    runs, before = [], Pipeline("default")
    register_pass("remove-dropout")(lambda model: runs.append("pass"))
    register_condition("has-variables")(lambda model: runs.append("condition"))
    Pipeline("default").run(chain("Relu"))
    assert runs == []
    whole = Pipeline(before, "remove-dropout,if{check=has-variables}(cse)")
    assert "builtin:remove-dropout" in str(whole) and "check=builtin:has-variables" in str(whole)
    Pipeline(str(whole)).run(chain("Relu"))
    assert runs == ["pass", "condition"]


def test_a_users_pipeline_may_wrap_the_built_in_of_its_name():
    register_pipeline("fold-checks", "cse,builtin:fold-checks")
    assert str(Pipeline("fold-checks")) == "cse,builtin:fold-checks"
    assert registry.built_in_definitions()["fold-checks"].module == "passes.core.fold_checks"


def test_the_names_of_the_first_release_stay_taken():
    with pytest.raises(GraphpassError, match="'cse' is already registered"):
        register_pass("cse")(lambda model: None)


def test_the_qualified_form_never_means_a_users_pass():
    register_pass("mine")(lambda model: None)
    with pytest.raises(GraphpassError, match="no pass or pipeline 'builtin:mine'"):
        Pipeline("builtin:mine")


@pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")
def test_a_conversion_keeps_the_built_ins():
    runs = []
    for name in ("remove-dropout", "outline-segments", "build-engines", "engine", "defer-checks"):
        register_pass(name)(lambda model: runs.append("pass"))
    assert len(convert(chain("Exp", "Tanh", "Neg", shape=(2, 3))).engines) == 1
    assert runs == []
