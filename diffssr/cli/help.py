"""--help. Typer's own shows each option's Python type where a placeholder should be, and cuts summaries short."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, (item.help or "").partition("\n\n")[0]) for name, item in self.commands.items()])


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = defaultdict(list, {"Arguments": [], "Options": []})
        usage = ["[OPTIONS]"]
        for parameter in self.get_params(ctx):
            item: Any = parameter
            if item.param_type_name == "argument":
                name = (item.metavar or item.name.upper()).strip("[]")
                usage.append(name if item.required else f"[{name}]")
                groups["Arguments"].append((name, _text(item)))
            elif not item.hidden:
                names = ", ".join([*sorted(item.opts, key=len), *item.secondary_opts])
                panel = getattr(item, "rich_help_panel", None) or "Options"
                groups[panel].append((names if item.is_flag else f"{names} {item.metavar}", _text(item)))
        formatter.write_usage(ctx.command_path, " ".join(usage))
        formatter.write_paragraph()
        formatter.write_text(self.help)
        for title, rows in groups.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)
        formatter.write(f"\nExample:\n  {self.epilog}\n")


def _text(item: Any) -> str:
    if item.required:
        return f"{item.help} Required."
    shown = item.default not in (None, False) and not getattr(item, "is_flag", False)
    return f"{item.help} By default {item.default}." if shown else item.help or ""
