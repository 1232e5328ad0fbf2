"""One look for everything printed to a terminal."""

import re
import shutil
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

STYLES = {"fail": "bold red", "incomplete": "bold magenta", "warn": "yellow", "pass": "green", "info": "dim"}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console() -> Console:
    """Markup is off, so brackets in names and log lines stay text."""
    width = shutil.get_terminal_size((110, 24)).columns if sys.stdout.isatty() else 110
    return Console(markup=False, highlight=False, emoji=False, width=width)


def printable(text: object) -> str:
    """Text from outside, with no power over the terminal."""
    return _CONTROL.sub("?", str(text))


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def badge(outcome: str) -> Text:
    return Text(outcome, STYLES.get(outcome, ""))


def table(*headings: str) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    return grid
