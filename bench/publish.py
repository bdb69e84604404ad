#!/usr/bin/env python3
"""Write the README's chart and headline figures, and the tables of figures in docs/, from results.toml.

It needs Python 3.11, and matplotlib if the chart's figures have changed.
"""

import argparse
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

from results import Cell, FigureSet, Results, Row, Series, load

CHART = "docs/speed.svg"
REGION = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def figure_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if cell >= 100 else str(cell)


def ratio_text(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**"


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def set_text(figures: FigureSet) -> str:
    """Its method, what it ran on, and its table with each ratio after the peers that it is to."""
    shown = figures.shown_rows()
    after = {comparison.peers[-1]: comparison for comparison in figures.comparisons}
    headings: list[str] = []
    rows: list[list[str]] = [[] for _ in shown]
    for column in figures.columns:
        headings += [column, "ratio"] if column in after else [column]
        for cells, row in zip(rows, shown, strict=True):
            cells.append(figure_text(row[column]))
            if column in after:
                cells.append(ratio_text(after[column].ratio(row)))
    setting = f"On {' and '.join(figures.hardware)}, with {', '.join(figures.versions)}."
    if figures.separate_run:
        setting += f" From a separate run: {' and '.join(f'*{name}*' for name in figures.separate_run)}."
    if len(shown) < len(figures.rows):
        setting += f" The table shows {len(shown)} of {len(figures.rows)} rows."
    return "\n\n".join(filter(None, [f"{figures.method}\n{setting}", table(headings, rows), figures.behind]))


def summary_text(all_series: list[Series]) -> str:
    rows = [
        [
            series.label,
            *map(ratio_text, (series.mean, min(series.ratios), max(series.ratios))),
            f"{sum(ratio < 1 for ratio in series.ratios)} of {len(series.ratios)}",
        ]
        for series in all_series
    ]
    headings = ["comparison", "geometric mean", "worst", "best", "cases behind"]
    return table(headings, rows) + "\n\n† Some or all of the peers' figures are from a separate run."


def headlines_text(results: Results) -> str:
    """Each is a row of a set that compares tokens/s with llama.cpp's."""
    rows = []
    for headline in results.headlines:
        figures = results.sets[headline.set]
        cases: dict[str, Row] = {figures.case(row): row for row in figures.rows}
        row = cases[headline.case]
        ratio = ratio_text(figures.comparisons[0].ratio(row))
        rows.append([headline.title, figure_text(row["tamis"]), figure_text(row["llama.cpp"]), ratio])
    return table(["tokens/s", "tamis", "llama.cpp", "ratio"], rows)


def losses_text(results: Results) -> str:
    """Each loss to llama.cpp, and one line for the other peers."""
    lines, others = [], []
    for series in results.series():
        if not series.is_beside_llama_cpp:
            others += series.ratios
        elif lost := [(ratio, case) for case, ratio in series.cases if ratio < 1]:
            ratio, case = min(lost)
            lines.append(
                f"{series.title}: {len(lost)} of {len(series.cases)} cases, at worst {ratio:.2f}× ({case})."
            )
    lines += [each.behind.replace("\n", " ") for each in results.sets.values() if "llama.cpp" in each.behind]
    behind = sum(ratio < 1 for ratio in others)
    lines.append(
        f"Beside other peers, such as cuBLAS and CUB: {behind} "
        f"of [{len(others)} cases](docs/performance.md#summary), at worst {min(others):.2f}×."
    )
    return "\n".join(f"- {line}" for line in lines)


def filled_pages(root: Path, results: Results) -> dict[Path, str]:
    texts = {name: set_text(figures) for name, figures in results.sets.items()} | {
        "summary": summary_text(results.series()),
        "headlines": headlines_text(results),
        "losses": losses_text(results),
    }
    paths = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    pages = {path: path.read_text(encoding="utf-8") for path in paths}
    placed = {region[2] for page in pages.values() for region in REGION.finditer(page)}
    if unmatched := sorted(placed ^ texts.keys()):
        sys.exit(f"{', '.join(unmatched)}: each needs both a set and a `<!-- results: NAME -->` in a page")
    return {
        path: REGION.sub(lambda region: f"{region[1]}{texts[region[2]]}\n{region[3]}", page)
        for path, page in pages.items()
    }


def chart_description(all_series: list[Series]) -> str:
    """All that the chart shows. It is kept in the file, whose bytes would vary with matplotlib's version."""
    return "; ".join(
        f"{series.label}: {' '.join(f'{ratio:.3f}' for ratio in series.ratios)}" for series in all_series
    )


def drawn_description(chart: Path) -> str | None:
    return ElementTree.parse(chart).findtext(".//{*}description") if chart.exists() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if anything is stale")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[1], help="the checkout")
    options = parser.parse_args()

    results = load(options.root / "bench/results.toml")
    pages = filled_pages(options.root, results)
    charted = [series for series in results.series() if series.is_beside_llama_cpp]
    chart, description = options.root / CHART, chart_description(charted)
    stale = [path for path, page in pages.items() if page != path.read_text(encoding="utf-8")]
    if drawn_description(chart) != description:
        stale.append(chart)
    if options.check and stale:
        sys.exit(f"stale: {', '.join(path.name for path in stale)}; run bench/publish.py")
    for path in stale:
        if path == chart:
            from chart import draw  # only this needs matplotlib

            draw(charted, description, chart)
        else:
            path.write_text(pages[path], encoding="utf-8")
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
