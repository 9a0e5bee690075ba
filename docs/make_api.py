"""Writes api.md from the docstrings: `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import kerasprefetch as kp


def public(module: ModuleType = kp, prefix: str = "kp") -> Iterator[tuple[str, Any]]:
    """Every public name with its object: a module's own first, then those of its submodules."""
    members = [(f"{prefix}.{name}", getattr(module, name)) for name in sorted(module.__all__)]
    yield prefix, module
    yield from (member for member in members if not inspect.ismodule(member[1]))
    for name, member in members:
        if inspect.ismodule(member):
            yield from public(member, name)


def signature(member: Any) -> inspect.Signature:
    """The signature without its annotations, and for a class that of its `__init__`."""
    is_class = inspect.isclass(member)
    parameters = list(
        inspect.signature(member.__init__ if is_class else member).parameters.values()
    )
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters[is_class:]])


def markdown(docstring: str) -> str:
    """A docstring in Google style, with its sections as lists and its examples as code."""
    blocks = []
    for block in inspect.cleandoc(docstring).split("\n\n"):
        if heading := re.match(r"(\w+):\n", block):
            block = textwrap.dedent(block[heading.end() :])
            if heading[1] in ("Args", "Attributes", "Raises"):
                block = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", block, flags=re.M)
            if not heading[1].startswith("Example"):
                blocks.append(f"**{heading[1]}**")
        is_code = block.lstrip().startswith(">>>")
        blocks.append(f"```pycon\n{textwrap.dedent(block)}\n```" if is_code else block)
    return "\n\n".join(blocks)


def methods(name: str, member: Any) -> Iterator[tuple[str, Any]]:
    for key, value in vars(member).items() if inspect.isclass(member) else ():
        if inspect.isfunction(value) and value.__doc__ and (key[0] != "_" or key == "__call__"):
            yield f"{name}.{key}", value


def page() -> str:
    parts = ["# API reference", "Made from the docstrings by `make docs`."]
    for name, member in public():
        if inspect.ismodule(member):
            parts += [f"## `{name}`", markdown(member.__doc__)]
            continue
        for level, (title, entry) in [
            (3, (name, member)),
            *((4, m) for m in methods(name, member)),
        ]:
            call = f"{title.rpartition('.')[2]}{signature(entry)}".replace("(self, ", "(")
            call = textwrap.fill(call.replace("(self)", "()"), 100, subsequent_indent="    ")
            parts += [f"{'#' * level} `{title}`", f"```text\n{call}\n```", markdown(entry.__doc__)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
