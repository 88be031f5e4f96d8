"""public_names.txt is what graphpass promises to keep working: names, signatures, flags and passes.

It has every export of the public modules, and of a class the members that are meant for users. To promise
more, add the dotted name on a line; `python -m tests.test_public_names` then completes the file and
docs/api.md. No line is ever removed: a function that gains an option gets a second one.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest
import typer

from passes.cli.app import build_app
from passes.manager import registry
from tests import api_page

ROOT = Path(__file__).parents[1]
PROMISES = Path(__file__).with_name("public_names.txt")
MODULES = [
    "passes",
    "passes.bench",
    "passes.grappler",
    "passes.ir",
    "passes.manager",
    "passes.manager.hooks",
    "passes.ops",
    "passes.ops.traits",
    "passes.testing",
    "passes.trt",
    "passes.trt.plugins",
    "passes.trt.serving",
    "passes.trt.tftrt",
]

# They edit what users are not promised yet: calls and loops, checkpoints, or the kernels' internals.
INSIDERS = set(
    """bind_inputs block_faulty_fusions fold_shapes fold_with_tensorflow freeze_variables inline
    lower_recurrent merge_functions open_calls prune raise_control_flow remove_dead_state remove_identities
    set_shapes simplify_control simplify_functions simplify_slices""".split()  # noqa: SIM905
)


class Elided:
    def __repr__(self):
        return "..."


def promised():
    return PROMISES.read_text().splitlines()


def python_names():
    exports = {f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__}
    listed = {line.partition("(")[0] for line in promised() if line.startswith("passes.")}
    return [name + signature_of(name) for name in sorted(exports | listed)]


def signature_of(name):
    """Empty for data, and for a class unless its `__init__` is listed. Raises if the name is gone."""
    path, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    if inspect.isclass(owner) and not hasattr(owner, last):
        fields = (
            [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
        )
        assert last in (fields or owner.__init__.__code__.co_names), f"{name} is gone"
        return ""
    member = getattr(owner, last)
    if inspect.isclass(member) or not inspect.isroutine(member):
        return ""
    parameters = inspect.signature(member).parameters.values()
    return str(inspect.Signature([plain(each) for each in parameters if each.name != "self"]))


def plain(parameter):
    is_literal = isinstance(parameter.default, bool | int | float | str | None) or parameter.default == ()
    default = parameter.default if is_literal or parameter.default is parameter.empty else Elided()
    return parameter.replace(annotation=parameter.empty, default=default)


def flags():
    app = build_app()
    group = typer.main.get_command(app)
    lines = [f"graphpass {' '.join(each.opts)}" for each in group.params]
    for command in app.registered_commands:
        declared = inspect.signature(command.callback).parameters
        lines += [
            f"graphpass {command.name} {flag(each, declared[each.name])}"
            for each in group.commands[command.name].params
        ]
    return sorted(lines)


def flag(parameter, declared):
    if not parameter.opts[0].startswith("-"):
        return parameter.metavar
    default = declared.default
    shown = f"= {default}" if isinstance(default, str | int | float) and default is not False else ""
    words = [*parameter.opts, *parameter.secondary_opts, "|".join(choices(declared.annotation)), shown]
    return " ".join(filter(None, words))


def choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return [choice for each in typing.get_args(annotation) for choice in choices(each)]


def passes_and_options():
    return [
        line
        for name, definition in registry.built_in_definitions().items()
        for line in (
            f"pass {name}",
            *(f"pass {name} {key}: {option}" for key, option in getattr(definition, "options", {}).items()),
        )
    ]


def surface():
    return [*python_names(), *flags(), *passes_and_options()]


def extends(new, old):
    """Whether a signature only adds parameters that no call of the old one can notice."""
    if "(" not in old or new.partition("(")[0] != old.partition("(")[0]:
        return False
    now, before = (line.partition("(")[2][:-1].split(", ") for line in (new, old))
    positional = before[: before.index("*")] if "*" in before else before
    added = [each for each in now if each not in before and each != "*"]
    kept = [each for each in now if each in before]
    return kept == before and now[: len(positional)] == positional and all("=" in each for each in added)


def test_the_public_surface_is_what_was_promised():
    now = surface()
    assert set(now) - set(promised()) == set()
    assert [old for old in set(promised()) - set(now) if not any(extends(new, old) for new in now)] == []


@pytest.mark.parametrize(
    ("new", "holds"),
    [
        ("f(a, b=1, *, c=2, d=3)", True),
        ("f(a, e=0, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, b=2, *, c=2)", False),
    ],
)
def test_only_an_optional_parameter_may_be_added(new, holds):
    assert extends(new, "f(a, b=1, *, c=2)") == holds


def unpromised_imports(path, but=()):
    """Names from graphpass that are not promised, under that path or another."""
    names = {line.partition("(")[0] for line in promised() if line.startswith("passes.")}
    paths = {".".join(name.split(".")[:count]) for name in names for count in range(1, name.count(".") + 2)}
    exports = {id(pkgutil.resolve_name(name)) for name in names if name.rpartition(".")[0] in MODULES}
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            found.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"passes[\w.]+", text := ast.unparse(node)):
            found.add(text)
    ours = [name for name in found if name.startswith(("passes.", "bindings")) and not name.startswith(but)]
    return sorted(
        name for name in ours if name not in paths and id(pkgutil.resolve_name(name)) not in exports
    )


def test_the_examples_use_promised_names_alone():
    found = {path.name: unpromised_imports(path) for path in ROOT.glob("examples/**/*.py")}
    assert {name: names for name, names in found.items() if names} == {}


def test_few_core_passes_use_names_that_are_not_promised():
    modules = ROOT.glob("passes/core/[a-z]*.py")
    assert {path.stem for path in modules if unpromised_imports(path, but=("passes.core",))} <= INSIDERS


def test_the_api_reference_is_in_step():
    assert api_page.PAGE.read_text() == api_page.page(), "run: python -m tests.test_public_names"


if __name__ == "__main__":
    now = surface()
    # A name that was listed bare has gained its signature.
    earlier = [old for old in promised() if not any(new.startswith(f"{old}(") for new in now)]
    PROMISES.write_text("\n".join(dict.fromkeys([*earlier, *now])) + "\n")
    api_page.PAGE.write_text(api_page.page())
