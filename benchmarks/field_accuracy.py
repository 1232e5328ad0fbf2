"""The retirement score on two public failure histories.

Usage: python -m benchmarks.field_accuracy [DATA]

DATA holds hbm/events.csv, titan/events.csv and titan/devices.csv.
"""

import json
import subprocess
import sys
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared" / "data"
TITAN_DATES = ("2016-07-01", "2017-01-01", "2017-07-01", "2018-01-01")
TITAN_MODEL = ("--horizon", "90d", "--factor", "batch", "--factor", "cage", "--factor", "position")
HBM_FLOORS = (0.12, 0.73)
TITAN_FLOORS = (0.09, 0.83)


def report(title: str, arguments: list[object], floors: tuple[float, float] | None) -> bool:
    command = [sys.executable, "-m", "burnin", "backtest", *map(str, arguments), "--json"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=1800).stdout)
    ratio = result["mean_risk"] / result["base_rate"]
    print(f"{title}: base rate {result['base_rate']:.3f}, mean risk {ratio:.2f} times that")
    for name, skill in {"model": result["model"], **result["baselines"]}.items():
        precision, roc = (
            "{:.3f} ({:.3f} to {:.3f})".format(skill[key], *skill[f"{key}_interval"])
            for key in ("average_precision", "roc_auc")
        )
        print(f"  {name:20} average precision {precision}, ROC {roc}")
    if not floors:
        return True
    model = result["model"]
    met = model["average_precision"] >= floors[0] and model["roc_auc"] >= floors[1] and 0.5 <= ratio <= 2
    print(f"  target: {floors[0]} and {floors[1]}, risk within a factor of 2: {'met' if met else 'MISSED'}")
    return met


def main(data: Path = DATA) -> int:
    if not data.is_dir():
        print(f"Not measured: there is no field data in {data}")
        return 1
    hbm = [data / "hbm/events.csv", "--group", "node"]
    titan = [data / "titan/events.csv", "--devices", data / "titan/devices.csv", *TITAN_MODEL]
    titan += ["--group", "cabinet", *(word for date in TITAN_DATES for word in ("--at", date))]
    months = [f"2023-{month:02}-01" for month in range(4, 13)]
    met = [
        report("HBM, other servers", [*hbm, "--repeats", 20], HBM_FLOORS),
        report(
            "HBM, other servers and later time",
            [
                *hbm,
                "--repeats",
                5,
                "--hold-out",
                "both",
                *(word for date in months for word in ("--at", date)),
            ],
            None,
        ),
        report("Titan, other cabinets and later time", [*titan, "--hold-out", "both"], TITAN_FLOORS),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
