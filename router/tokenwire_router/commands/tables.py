"""Prints a listing in columns."""

from collections.abc import Sequence

import click

from tokenwire_router.commands.connection import printable


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints rows in aligned columns. A row's last cell may be a sentence, and widens none."""
    widths = [
        max((len(row[column]) for row in rows if column < len(row) - 1), default=0)
        for column in range(len(rows[0]))
    ]
    for row in rows:
        click.echo(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
