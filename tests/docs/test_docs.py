import re

import pytest
import typer

from bindings import tensorrt
from passes.cli.app import build_app
from tests.docs.reader import BLOCK, ROOT, follow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")
@pytest.mark.filterwarnings("ignore::passes.trt.serving.FallbackWarning")
def test_every_block_of_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("README.md")
    assert "graphpass_engine_0" in (tmp_path / "build/report.html").read_text()
    assert (tmp_path / "build/faster/saved_model.pb").exists()


def test_every_block_of_the_guide_to_passes_runs_and_prints_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/writing-passes.md")
    example = (ROOT / "examples/custom_pass.py").read_text()
    assert example.endswith((tmp_path / "my_passes.py").read_text().removeprefix("# my_passes.py\n"))


def test_the_page_of_commands_has_every_flag_and_no_other():
    app = typer.main.get_command(build_app())
    options = [each for command in (app, *app.commands.values()) for each in command.params]
    flags = {flag for each in options for flag in (*each.opts, *each.secondary_opts) if flag[:2] == "--"}
    assert set(re.findall(r"--[a-z][\w-]*", (ROOT / "docs/commands.md").read_text())) == flags | {"--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
