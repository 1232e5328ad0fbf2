from pathlib import Path

import click

from burnin.cli.options import DURATION, json_option, print_json, results_option

simulated_option = click.option(
    "--simulated", is_flag=True, help="Count the simulated records instead of the real ones."
)
stale_option = click.option(
    "--stale-after",
    type=DURATION,
    default="14d",
    show_default=True,
    help="List the nodes with no complete run under load for this long.",
)


@click.command("summary")
@simulated_option
@stale_option
@results_option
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
