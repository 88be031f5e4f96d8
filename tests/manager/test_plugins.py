import pytest

from passes import GraphpassError, Pipeline
from passes.manager.plugins import load_installed_plugins, load_plugin

PLUGIN = "import passes\npasses.register_pass({!r})(lambda model: None)\n"


def test_a_file_loads_once_and_shadows_no_module(scratch_registry, tmp_path):
    (path := tmp_path / "json.py").write_text(PLUGIN.format("from-file"))
    load_plugin(str(path))
    load_plugin(str(path))
    assert str(Pipeline("from-file")) == "from-file"
    assert hasattr(__import__("json"), "dumps")


def test_a_file_may_import_its_neighbour(scratch_registry, tmp_path):
    (tmp_path / "neighbour_of_a_plugin.py").write_text(PLUGIN.format("from-neighbour"))
    (tmp_path / "plugin.py").write_text("import neighbour_of_a_plugin")
    load_plugin(str(tmp_path / "plugin.py"))
    assert str(Pipeline("from-neighbour")) == "from-neighbour"


def test_a_module_in_the_working_folder_loads_by_name(scratch_registry, tmp_path, monkeypatch):
    (tmp_path / "passes_of_a_user.py").write_text(PLUGIN.format("from-module"))
    monkeypatch.chdir(tmp_path)
    load_plugin("passes_of_a_user")
    assert str(Pipeline("from-module")) == "from-module"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "no such file"), ("def (", "SyntaxError"), ("\n1 / 0", r"ZeroDivisionError.*bad\.py, line 2")],
)
def test_a_broken_file_is_named_with_the_cause(scratch_registry, tmp_path, content, complaint):
    if content is not None:
        (tmp_path / "bad.py").write_text(content)
    with pytest.raises(GraphpassError, match=rf"bad\.py.*{complaint}"):
        load_plugin(str(tmp_path / "bad.py"))


def test_a_broken_entry_point_warns_and_the_others_load(scratch_registry, tmp_path, monkeypatch):
    (tmp_path / "installed_passes.py").write_text(PLUGIN.format("from-entry-point"))
    (info := tmp_path / "some_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: some-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[graphpass.passes]\nbad = absent_module\ngood = installed_passes\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    load_installed_plugins.cache_clear()
    with pytest.warns(UserWarning, match="plugin 'bad' does not load"):
        assert str(Pipeline("from-entry-point")) == "from-entry-point"
