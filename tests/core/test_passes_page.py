import re

from passes import Pipeline
from passes.manager import registry
from tests.core.passes_page import PAGE, page


def test_the_page_is_in_step_with_the_registry():
    assert PAGE.read_text() == page(), "run: python -m tests.core.passes_page"
    assert sorted(re.findall(r"^### (.*)", page(), re.MULTILINE)) == list(registry.built_in_definitions())


def test_every_pass_ends_its_description_with_an_example():
    for name, definition in registry.built_in_definitions().items():
        if isinstance(definition, registry.PassDefinition):
            assert definition.doc.split("\n\n")[-1].startswith("Example: "), name


def test_the_pipelines_that_the_page_shows_parse():
    shown = re.findall(r"--pipeline '?([^'\s]+)", PAGE.read_text())
    assert shown
    for text in shown:
        Pipeline.parse(text).check_order()
