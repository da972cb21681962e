"""Finds the header among a file's first rows, below any titles and above any rows of units."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import listing, require
from rnn_jax.io.cells import MISSING, PERIOD_NAMES, TIME_NAMES, Kind, fold, kind_of

TOP_ROWS = 200

_UNIT = re.compile(r"[\[(].*[\])]|[dmyhs]{2,4}([-./: ][dmyhs]{1,4})+", re.IGNORECASE)
_MOST_COLUMNS = 60  # that are looked at to tell data from headings
_MOST_NUMERIC_HEADERS = 5  # rows, such as of sensors' numbers and places

Row = list[str]


class Header(NamedTuple):
    names: list[str]
    aliases: dict[str, set[str]]  # a column's cells in all header rows
    first: int  # the first row of data, from 0
    key: int  # the first column of times or numbers, which tells data from notes
    kind: Kind  # of the key's cells
    line: int | None  # of the names, from 1
    notes: tuple[str, ...] = ()


def find_header(name: str, rows: list[Row], config: ReadConfig) -> Header:
    rows = [[cell.strip() for cell in row] for row in rows]
    sample = data_sample(rows)
    width = max(map(len, sample))
    kinds = [_usual_kind(sample, column) for column in range(min(width, _MOST_COLUMNS))]
    valued = [column for column, kind in enumerate(kinds) if kind != "text"]
    key = next((c for c in valued if kinds[c] == "time"), valued[0] if valued else 0)
    top = next((row for row in rows if any(row)), None)

    def is_data(row: Row) -> bool:
        cells = [*row, *[""] * width]
        if not valued:
            return any(row) and row is not top
        if cells[key].lower() in MISSING:
            return all(kind_of(cells[column]) != "text" for column in valued)
        if cells[key] and kinds[key] == "time":
            return kind_of(cells[key]) == "time"
        deciding = [key] if cells[key] or kinds[key] == "time" else valued
        return len(row) >= min(2, width) and any(kind_of(cells[c]) == "number" for c in deciding)

    def data_from(start: int) -> int:
        first = next((at for at in range(start, len(rows)) if is_data(rows[at])), len(rows))
        # Many rows of numbers above it are data too, whatever is wrong with their key.
        numeric = [at for at in range(start, first) if _holds_numbers(rows[at], key, kinds)]
        return numeric[0] if len(numeric) > _MOST_NUMERIC_HEADERS else first

    if config.header_row is not None:
        require(
            config.header_row <= len(rows)
            and (not config.header_row or any(rows[config.header_row - 1])),
            f"data.header_row: line {config.header_row} of {name} is empty or too far down. "
            "Give the line of the column names, counted from 1, or 0 if there is none.",
        )
        main = config.header_row - 1 if config.header_row else None
        first = data_from(config.header_row)
        above = list(range(main, first)) if main is not None else []
    else:
        first = data_from(_after_leading_block(rows, data_from(0), sample))
        main, above = _names_row(rows, first, key, config)
        if main is not None:
            first = max(first, data_from(main + 1))
    if main is None:
        return Header([f"column{c + 1}" for c in range(width)], {}, first, key, kinds[key], None)
    if config.layout == "wide":  # a series without values is no row of units
        first, above = main + 1, [main]
    others = [rows[at] for at in above if at != main and any(rows[at])]
    names, aliases, notes = column_names(rows[main], others, key)
    if lower := [at + 1 for at in range(main + 1, first) if any(rows[at])]:
        notes += (f"Taken for more of the header, and not for data: line {listing(lower)}.",)
    return Header(names, aliases, first, key, kinds[key], main + 1, notes)


def data_sample(rows: list[Row]) -> list[Row]:
    """Rows that are nearly all data, since titles and footers are short."""
    numeric = [row for row in rows if any(kind_of(cell) in ("number", "time") for cell in row)]
    filled = numeric or [row for row in rows if any(row)] or [[""]]
    return filled[len(filled) // 2 :][-50:]


def _usual_kind(sample: list[Row], column: int) -> Kind:
    kinds = Counter(kind_of(row[column]) for row in sample if column < len(row))
    kinds.pop("empty", None)
    kind, count = kinds.most_common(1)[0] if kinds else ("text", 0)
    return kind if 4 * count > len(sample) else "text"  # type: ignore[return-value]


def _holds_numbers(row: Row, key: int, kinds: list[Kind]) -> bool:
    own = [
        kind_of(c) for at, c in enumerate(row[: len(kinds)]) if at != key and kinds[at] == "number"
    ]
    return own.count("number") >= 2 and "text" not in own


def _after_leading_block(rows: list[Row], first: int, sample: list[Row]) -> int:
    """Where data may start, if a small table, such as of a place, stands above a second header."""
    for at in range(first + 1, min(len(rows) - 1, first + 10)):
        names = [cell for cell in rows[at] if cell]
        is_header = len(names) >= max(2, sum(map(bool, sample[0]))) and not any(rows[at - 1])
        is_new = rows[at] not in rows[:first] and len(rows) - at > at - first
        if is_header and is_new and all(kind_of(cell) == "text" for cell in names):
            return at
    return first


def _names_row(
    rows: list[Row], first: int, key: int, config: ReadConfig
) -> tuple[int | None, list[int]]:
    """The row of names, and all the header's rows."""
    roles = (config.time, config.target, config.id, config.past, config.future)
    wanted = {fold(name) for names in roles for name in listed(names)} - {"*", "none"}
    sample = data_sample(rows)
    width, longest = max(sum(map(bool, row)) for row in sample), max(map(len, sample))

    def likeness(at: int) -> tuple[int, ...]:
        """By the user's names, a fitting width, different names, a time's name, filled cells."""
        cells = [fold(cell) for cell in rows[at]]
        names = {c for c in cells[:key] + cells[key + 1 :] if c and not _UNIT.fullmatch(c)}
        words = set(re.findall(r"[a-z]+", " ".join(cells[key : key + 1])))
        names_time = bool(words & (TIME_NAMES | PERIOD_NAMES) or wanted & set(cells))
        joined = [name for name in names if cells.count(name) > 1]  # see `column_names`
        return (
            sum(w in names or any(w.startswith(f"{name} ") for name in joined) for w in wanted),
            not any(cells[longest:]),
            min(len(names), width - 1),
            names_time,
            min(sum(map(bool, cells)), width),
            -at if names_time and words <= TIME_NAMES else at,  # units follow names; titles lead
        )

    # Names that are numbers look like data, unless the user gives them or they count up.
    for at, row in enumerate(rows[first:], first):
        has_wanted = wanted and wanted <= set(map(fold, row))
        if has_wanted or (at == first and _counts_up(row, 3 if config.layout == "wide" else 6)):
            if not any(wanted and wanted <= set(map(fold, row)) for row in rows[:first]):
                return at, [at]
            break
    candidates = [at for at in range(first) if any(rows[at])]
    if not candidates:
        return None, []
    # The block next to the data is the header, unless only one further up has the user's names.
    start = max((at + 1 for at in range(candidates[-1]) if not any(rows[at])), default=0)
    main = max(candidates, key=lambda at: (likeness(at)[0], at >= start, likeness(at)))
    is_as_wide = [at for at in range(start, first) if len(rows[at]) == len(rows[main])]
    return main, is_as_wide


def _counts_up(row: Row, least: int) -> bool:
    """Is it like `region,1970,1971,1972`, or `day,1,2,3`?"""
    numbers = [int(cell) for cell in row if cell.isdecimal()]
    steps = {b - a for a, b in pairwise(numbers)}
    if len(numbers) < least or len(steps) > 1 or 0 in steps or len(numbers) == len(row):
        return False
    return min(numbers) <= 1 or 1500 < min(numbers) < 2200


def column_names(
    main: Row, others: list[Row], key: int | None = None
) -> tuple[list[str], dict[str, set[str]], tuple[str, ...]]:
    """A repeated name is joined to what tells it apart in another row, or else is numbered."""
    names, aliases, notes, counts = [], {}, [], Counter(main)
    for column, own in enumerate(main):
        cells = [row[column] for row in others if column < len(row) and row[column]]
        name = own or next((cell for cell in cells if not _UNIT.fullmatch(cell)), "")
        if column == key and fold(name) not in TIME_NAMES:
            name = next((cell for cell in cells if fold(cell) in TIME_NAMES), name)
        if own and counts[own] > 1:
            twins = [at for at, cell in enumerate(main) if cell == own]
            for row in (row for row in others if len(row) > twins[-1]):
                if len({row[at] for at in twins}) == len(twins):
                    name = f"{own} {row[column]}".strip()
                    break
        plain, repeats = name, 0
        while name and name in names:
            name = f"{plain}.{(repeats := repeats + 1)}"
        if repeats:
            notes.append(f"The name '{plain}' is repeated, so column {column + 1} is '{name}'.")
        names.append(name)
        aliases[name or f"column{column + 1}"] = {own, *cells} - {""}
    return names, aliases, tuple(notes)
