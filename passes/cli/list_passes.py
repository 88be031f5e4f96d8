"""`graphpass list`."""

from typing import Annotated

from typer import Argument

from passes.cli import terminal
from passes.cli.options import Plugins


def list_passes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Tell all about this one.")] = None,
    plugin: Plugins = None,
) -> None:
    """List the passes, their options, and the pipelines."""
    from passes.manager import registry
    from passes.manager.plugins import load_plugin

    for each in plugin or ():
        load_plugin(each)
    definitions = [registry.find(name)] if name else list(registry.all_definitions().values())
    passes = [each for each in definitions if isinstance(each, registry.PassDefinition)]
    pipelines = [each for each in definitions if isinstance(each, registry.PipelineDefinition)]

    def described(doc: str) -> str:
        return doc if name else " ".join(doc.partition("\n\n")[0].split())

    for heading, group in (("Passes", passes), ("Pipelines", pipelines)):
        if group and not name:
            terminal.say(f"{heading}:")
        for definition in group:
            terminal.say(f"  {definition.name}")
            lines = described(definition.doc).splitlines()
            if isinstance(definition, registry.PassDefinition):
                lines += [f"{key}: {option}" for key, option in definition.options.items()]
            else:
                lines.append(f"= {definition.text}")
            terminal.say("\n".join(f"      {line}".rstrip() for line in lines))
