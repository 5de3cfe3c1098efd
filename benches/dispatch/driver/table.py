"""The table of figures and verdicts."""

from dataclasses import dataclass

import measures
from model import Case, Figure, Goal, Run, Variant

ALL_FINISH = Figure("tasks with no result", measures.unfinished, Goal(0))


@dataclass(frozen=True)
class Row:
    case: str
    sdk: str
    figure: Figure
    values: dict[Variant, float]

    @property
    def missed(self) -> bool:
        return self.figure.goal is not None and not self.figure.goal.is_met(self.values)

    def cells(self) -> list[str]:
        values = [f"{self.values[variant]:.4g}" if variant in self.values else "-" for variant in Variant]
        verdict = [str(self.figure.goal), "MISSED" if self.missed else "met"] if self.figure.goal else ["", ""]
        return [self.case, self.sdk, self.figure.name, *values, *verdict]


def rows_of(case: Case, sdk: str, runs: list[Run]) -> list[Row]:
    return [
        Row(case=case.name, sdk=sdk, figure=figure, values={run.variant: figure.measure(run) for run in runs if run.case is case})
        for figure in [*case.figures, ALL_FINISH]
    ]


def render(rows: list[Row], policy: str) -> str:
    lines = [["case", "sdk", "figure", "stock", "tuned", policy.removeprefix("builtin:"), "in a group", "goal", ""]]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
