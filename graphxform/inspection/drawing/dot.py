"""A picture in Graphviz's DOT language. No text from a model is an identifier, and all of it passes `_text`."""

from html import escape

from graphxform.errors import printable
from graphxform.inspection.drawing.labels import clipped
from graphxform.inspection.drawing.picture import Arrow, Box, Frame, Picture

_WIDTH = 72  # characters
_PREAMBLE = (
    'graph [bgcolor=white, fontname="Helvetica", fontsize=11, labeljust=l, nodesep=0.25, ranksep=0.22, pad=0.15]',
    'node [shape=box, style="filled,rounded", fontname="Helvetica", fontsize=11, height=0.3, margin="0.1,0.04"]',
    'edge [color="#57606a", fontcolor="#0550ae", fontname="Helvetica", fontsize=9, arrowsize=0.7]',
)
_SHUT = 'style=filled, shape=box3d, margin="0.12,0.08", '
_BOXES = {
    "op": 'fillcolor="#ffffff", color="#57606a"',
    "input": 'fillcolor="#d3f5dc", color="#1a7f37"',
    "output": 'fillcolor="#ffe7d1", color="#bc4c00"',
    "missing": 'fillcolor="#ffebe9", color="#cf222e"',
    "scope": _SHUT + 'fillcolor="#ddecfb", color="#4a7db5"',
    "run": _SHUT + 'fillcolor="#eaeef2", color="#6e7781"',
    "function": _SHUT + 'fillcolor="#ede3fb", color="#8250df"',
    "island": _SHUT + 'fillcolor="#fff3bf", color="#9a6700"',
}
_FRAMES = {
    "scope": 'fillcolor="#f3f8fd", color="#9dbbdc"',
    "function": 'fillcolor="#faf7fe", color="#b99aec"',
    "island": 'fillcolor="#fffbe6", color="#d4a72c"',
}


def to_dot(picture: Picture, caption: list[str]) -> str:
    """The text of a digraph."""
    lines = [*_PREAMBLE]
    lines += _contents(picture.frame)
    lines += map(_arrow, picture.arrows)
    if caption:  # last, or the frames would inherit it
        text = "".join(f'{_text(line)}<br align="left"/>' for line in caption)
        lines.append(f'graph [labelloc=t, fontcolor="#57606a", label=<{text}>]')
    return "".join(["digraph model {\n", *(f"  {line}\n" for line in lines), "}\n"])


def _contents(root: Frame) -> list[str]:
    lines: list[str] = []
    stack = [iter(root.contents)]
    while stack:
        indent = "  " * (len(stack) - 1)
        part = next(stack[-1], None)
        if isinstance(part, Box):
            lines.append(indent + _box(part))
        elif isinstance(part, Frame):
            lines.append(f"{indent}subgraph cluster{len(lines)} {{")
            look = f'labelloc=t, style="filled,rounded", {_FRAMES[part.kind]}'
            lines.append(f"{indent}  graph [label=<{_text(part.title)}>, {look}]")
            stack.append(iter(part.contents))
        else:
            stack.pop()
            if stack:
                lines.append(indent[2:] + "}")
    return lines


def _box(box: Box) -> str:
    heading, *details = box.lines
    cells = [f"<b>{_text(heading)}</b>", *(f'<font point-size="9">{_text(line)}</font>' for line in details if line)]
    rows = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells)  # lines of plain text would cover underscores
    table = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
    return f"n{box.number} [label=<{table}>, {_BOXES[box.kind]}{', penwidth=3' if box.is_focus else ''}]"


def _arrow(arrow: Arrow) -> str:
    look = f"label=< {_text(arrow.label)} >" if arrow.values else "style=dashed"
    if arrow.is_back:  # turned round, so that a loop reads from top to bottom
        return f"n{arrow.head.number} -> n{arrow.tail.number} [{look}, dir=back]"
    return f"n{arrow.tail.number} -> n{arrow.head.number} [{look}]"


def _text(text: str) -> str:
    """Text for an HTML-like label, where Graphviz expands backslashes too and refuses an empty element."""
    shown = clipped(printable(clipped(text, _WIDTH)), _WIDTH)
    escaped = escape(shown, quote=False).replace('"', "&quot;").replace("\\", "\\\\")
    if not shown.strip():
        return "&nbsp;"
    # Graphviz's parser loses text that is nothing but closing brackets.
    return escaped if shown.strip("] ") else escaped.replace("]", "&#93;")
