"""Generates docs/api.md from the promised names and their docstrings."""

import inspect
import pkgutil
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
HEADING = """# API reference

Every Python name that will keep working. `python -m tests.test_public_names` generates this page from the
docstrings and [tests/public_names.txt](../tests/public_names.txt).
[Writing passes](writing-passes.md) is the guide.
"""


def page():
    lines = (ROOT / "tests/public_names.txt").read_text().splitlines()
    # A later line has the newer signature.
    calls = {name: "(" * bool(rest) + rest for name, _, rest in (line.partition("(") for line in lines)}
    children = {}
    for name in sorted(name for name in calls if name.startswith("passes.")):
        children.setdefault(name.rpartition(".")[0], []).append(name)
    parts, first_names = [HEADING.strip()], {}
    for module in sorted(name for name in children if inspect.ismodule(pkgutil.resolve_name(name))):
        parts += [f"## {module}", doc_of(pkgutil.resolve_name(module)).partition("\n\n")[0]]
        data, aliases, sections = [], [], []
        for name in children[module]:
            member, short = pkgutil.resolve_name(name), name.rpartition(".")[2]
            if not (inspect.isclass(member) or inspect.isroutine(member)):
                data.append(f"`{short}`")
            elif first_names.setdefault(member, name) != name and name not in children:
                aliases.append(f"`{first_names[member]}`")
            else:
                call = calls.get(f"{name}.__init__", calls[name])
                sections += [f"### {name}", call and f"`{short}{call}`", doc_of(member)]
                sections += members(member, children.get(name, ()), calls)
        parts += [listed("Constants and types", data), listed("Also exported here", aliases), *sections]
    return "\n\n".join(filter(None, parts)) + "\n"


def members(owner, names, calls):
    plain, described = [], []
    for name in names:
        if (short := name.rpartition(".")[2]) != "__init__":
            member = inspect.getattr_static(owner, short, None)
            is_code = inspect.isfunction(member) or isinstance(member, property | classmethod)
            if doc := is_code and " ".join(doc_of(getattr(owner, short)).split()):
                described.append(f"- `{short}{calls[name]}`: {doc}")
            else:
                plain.append(f"`{short}{calls[name]}`")
    return [listed("Members", plain), "\n".join(described)]


def doc_of(member):
    """Neither inherited nor made up by `dataclass`."""
    doc = inspect.cleandoc(member.__doc__ or "")
    return "" if inspect.isclass(member) and doc.startswith(f"{member.__name__}(") else doc


def listed(label, items):
    return f"{label}: {', '.join(items)}." if items else ""
