"""Tables as text cells, CSV and LaTeX."""

from typing import Any

import pandas as pd

from rnn_jax.store.files import csv_text

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"[": "{[}", "*": "{*}", "\n": " "}
    | {
        character: f"\\text{name}{{}}"
        for character, name in zip(
            "\\~^<>|",
            ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"],
            strict=True,
        )
    }
)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.4g}"
    return "" if value is None else str(value)


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header, then each row."""
    return [list(map(cell, row)) for row in [table.columns, *table.itertuples(index=False)]]


def as_csv(table: pd.DataFrame) -> str:
    return csv_text(table.to_dict("records"), table.columns)


def as_latex(table: pd.DataFrame) -> str:
    """A tabular for the booktabs package."""
    header, *rows = (" & ".join(c.translate(_LATEX) for c in row) + r" \\" for row in cells(table))
    columns = "".join("r" if dtype.kind in "if" else "l" for dtype in table.dtypes)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
