"""Draws the README's picture from the manual's two tables of accuracy with late labels."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
GROUPS = ("Streams that the defaults were chosen on", "Held-out streams")
# By the name of a row in the tables: its legend, marker and colour.
MODELS = {
    "Blend": ("Thalweg's default model", "o", "#0b63b6"),
    "LightGBM": ("LightGBM, refitted as labels come", "^", "#b8b8b8"),
    "LightGBM, regularised": ("The same, regularised", "s", "#d9730d"),
    "LightGBM with context": ("The same, given moving means", "D", "#444444"),
}


def accuracies(page: str) -> list[dict[str, dict[str, float]]]:
    """For each table that has all the models: their accuracy by stream."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", page, re.M):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        cells = {row[0]: row for row in rows}
        if cells.keys() >= MODELS.keys():
            found.append(
                {
                    header[column]: {model: float(cells[model][column].split(",")[0]) for model in MODELS}
                    for column in range(1, header.index("Mean") + 1)
                }
            )
    return found


def main() -> None:
    tables = accuracies((DOCS / "benchmarks" / "learning.md").read_text())
    figure = Figure(figsize=(8, 5), layout="constrained")
    panels = figure.subplots(2, sharex=True, height_ratios=[len(table) for table in tables])
    for panel, title, table in zip(panels, GROUPS, tables, strict=True):
        for order, (model, (legend, marker, colour)) in enumerate(MODELS.items()):
            scores = [row[model] for row in table.values()]
            size = 34 if order else 130  # the peers stay visible where they tie with ours
            panel.scatter(scores, list(table), size, colour, marker=marker, label=legend, edgecolors="white")
        panel.set_title(title, loc="left", fontsize=10)
        panel.set_ylim(len(table) - 0.4, -0.6)
        panel.get_yticklabels()[-1].set_fontweight("bold")
        panel.grid(axis="y", color="#e4e4e4")
        panel.set_axisbelow(True)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(axis="y", length=0)
    panels[-1].set_xlabel("Accuracy in percent, with labels 500 rows late")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(DOCS / "late-labels.png", dpi=110)


if __name__ == "__main__":
    main()
