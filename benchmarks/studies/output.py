"""Where the studies put the docs' tables and figures."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def write_table(name, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    (DOCS / "tables" / f"{name}.md").write_text(text)


def write_figure(name, figure):
    figure.savefig(DOCS / "images" / f"{name}.png", dpi=90)
