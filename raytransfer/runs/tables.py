"""CSV files in which a spreadsheet runs no name as a formula."""

import csv
import re
from collections.abc import Callable, Iterable
from io import BytesIO

import pandas as pd

# Leading apostrophes count, so that a name which has its own comes back with them.
FORMULA = re.compile(r"'*[=+\-@\t\r\n]")


def to_csv(table: pd.DataFrame) -> str:
    """`table` as CSV, with `'` before each text that could be taken for a formula."""
    safe = _map_texts(table, lambda text: f"'{text}" if FORMULA.match(text) else text)
    # A quoted header tells `from_csv` that there are apostrophes to remove.
    quoting = csv.QUOTE_MINIMAL if safe.equals(table) else csv.QUOTE_NONNUMERIC
    return safe.to_csv(index=False, quoting=quoting)


def from_csv(file: BytesIO, text_columns: Iterable[str] = ()) -> pd.DataFrame:
    """The table that `to_csv` was given. `text_columns` stay text, even `NA` or `007`."""
    table = pd.read_csv(
        file, dtype=dict.fromkeys(text_columns, str), keep_default_na=False, na_values=[""]
    )
    if not file.getvalue().startswith(b'"'):
        return table
    return _map_texts(table, lambda text: text.removeprefix("'") if FORMULA.match(text) else text)


def _map_texts(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def cell(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    table = table.copy()
    for name in table.select_dtypes(exclude="number"):
        if any(cell(value) != value for value in table[name] if isinstance(value, str)):
            table[name] = table[name].map(cell)
    return table.rename(columns=cell)
