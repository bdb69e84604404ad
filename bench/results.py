"""The figures of results.toml, and the ratios that follow from them. That file describes its fields."""

import statistics
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import tomllib

Cell = str | int | Decimal  # a Decimal keeps the digits that were measured
Row = dict[str, Cell]


@dataclass
class Comparison:
    title: str
    ours: str
    peers: list[str]
    rates: bool = False

    def ratio(self, row: Row) -> float | None:
        """How many times as fast tamis is as the best peer, if both were measured."""
        theirs = [float(row[peer]) for peer in self.peers if row[peer] != ""]
        if not theirs or row[self.ours] == "":
            return None
        ours = float(row[self.ours])
        return ours / max(theirs) if self.rates else min(theirs) / ours


@dataclass
class FigureSet:
    hardware: list[str]
    versions: list[str]
    method: str
    columns: list[str]
    rows: list[Row]
    comparisons: list[Comparison]
    separate_run: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    behind: str = ""

    def case(self, row: Row) -> str:
        return str(row[self.columns[0]])

    def shown_rows(self) -> list[Row]:
        """A selection always has each comparison's worst case, and every case where tamis is behind."""
        cases = {self.case(row) for row in self.rows}
        if unknown := set(self.shown) - cases:
            raise ValueError(f"`shown` names cases that have no row: {sorted(unknown)}")
        chosen = set(self.shown) or cases
        for comparison in self.comparisons:
            ratios = {self.case(row): ratio for row in self.rows if (ratio := comparison.ratio(row))}
            chosen |= {case for case, ratio in ratios.items() if ratio < 1 or ratio == min(ratios.values())}
        return [row for row in self.rows if self.case(row) in chosen]


@dataclass
class Series:
    """The cases of all the comparisons that share a title."""

    title: str
    cases: list[tuple[str, float]] = field(default_factory=list)
    separate_run: bool = False

    @property
    def ratios(self) -> list[float]:
        return [ratio for _, ratio in self.cases]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios)

    @property
    def is_beside_llama_cpp(self) -> bool:
        return self.title.endswith(("beside llama.cpp", "beside llama-server"))

    @property
    def label(self) -> str:
        return self.title + (" †" if self.separate_run else "")


@dataclass
class Headline:
    title: str
    set: str
    case: str


@dataclass
class Results:
    sets: dict[str, FigureSet]
    headlines: list[Headline]

    def series(self) -> list[Series]:
        by_title: dict[str, Series] = {}
        for figures in self.sets.values():
            for comparison in figures.comparisons:
                series = by_title.setdefault(comparison.title, Series(comparison.title))
                series.separate_run |= any(peer in figures.separate_run for peer in comparison.peers)
                for row in figures.rows:
                    if (ratio := comparison.ratio(row)) is not None:
                        series.cases.append((figures.case(row), ratio))
        return list(by_title.values())


def load(path: Path) -> Results:
    document = tomllib.loads(path.read_text(encoding="utf-8"), parse_float=Decimal)
    sets = {}
    for name, fields in document["sets"].items():
        resolved = {
            "hardware": [document["hardware"][key] for key in fields["hardware"]],
            "versions": [document["versions"][key] for key in fields["versions"]],
            "rows": [dict(zip(fields["columns"], row, strict=True)) for row in fields["rows"]],
            "comparisons": [Comparison(**comparison) for comparison in fields.get("comparisons", [])],
        }
        sets[name] = FigureSet(**fields | resolved)
    return Results(sets, [Headline(**headline) for headline in document["headlines"]])
