"""Showing text to a person."""

__all__ = ["printable", "show_python"]

_THEMES = {"light": "default", "dark": "monokai", "ansi": "ansi_dark"}


def printable(text: str, keep: str = "\n\t") -> str:
    """Escape control characters, so that a name from a file cannot send the terminal commands."""
    return "".join(
        each if each.isprintable() or each in keep else repr(each)[1:-1] for each in text
    )


def show_python(text: str, style: str | None) -> None:
    """Print source, in colour on a terminal or in a notebook."""
    from rich.console import Console  # Slow to import, and few programs show anything.
    from rich.syntax import Syntax

    console = Console()
    if not (console.is_terminal or console.is_jupyter):
        print(text)
        return
    style = style or ("light" if console.is_jupyter else "ansi")
    syntax = Syntax(text, "python", theme=_THEMES.get(style, style), background_color="default")
    console.print(syntax.highlight(text), soft_wrap=True, end="")
