"""Places in a user's source text."""

import os
from dataclasses import dataclass

__all__ = ["Span"]


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one line. It keeps the text, since the file may be gone when it is shown."""

    source_name: str
    line: int
    column: int
    """Counted in characters from 0, as `end_column` is."""
    end_column: int
    text: str

    def shareable(self) -> "Span":
        """Give the span without its file's folder or its line's comment, for a file to keep."""
        # One line cannot tell whether it starts inside a string, so any `#` may start a comment.
        code = self.text.partition("#")[0].rstrip()
        columns = min(self.column, len(code)), min(self.end_column, len(code))
        return Span(os.path.basename(self.source_name), self.line, *columns, code)

    def render(self, message: str) -> str:
        """Give the message's first line, this line with carets under it, then the rest."""
        headline, _, advice = message.partition("\n")
        text = self.text.rstrip()
        shown = text.expandtabs(4)
        indent = len(shown) - len(shown.lstrip())
        start = max(len(text[: self.column].expandtabs(4)), indent)
        width = max(len(text[: self.end_column].expandtabs(4)) - start, 1)
        lines = [
            f"{self.source_name}:{self.line}: {headline}",
            f"    {shown[indent:]}",
            f"    {' ' * (start - indent)}{'^' * width}",
        ]
        return "\n".join([*lines, advice] if advice else lines)
