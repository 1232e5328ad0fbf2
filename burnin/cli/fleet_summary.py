from pathlib import Path

import click

from burnin.cli.fleet_shared import stale_option
from burnin.cli.options import json_option, print_json
from burnin.cli.table_options import store_options


@click.command("summary")
@stale_option
@store_options
@json_option
def command(simulated: bool, stale_after: float, results: Path, as_json: bool) -> None:
    """Verdicts, yield, outliers and firmware over the store.

    A failure stands until the same check passes on that part, at least as long and as wide, or the part
    is replaced.
    """
    from burnin.fleet.summary import summarize
    from burnin.report.fleet_terminal import print_summary

    summary = summarize(results, simulated, stale_after)
    if as_json:
        print_json(summary)
    else:
        print_summary(summary)
