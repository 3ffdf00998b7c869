"""Runs the benchmark's parts and prints each as a Markdown table."""

import argparse
import math
from pathlib import Path

import copies
import costs
import deno
import imports
import levels
import load
import machine
import network
import saving
import stops
import transfer
import versus
from matplotlib import rc_context
from matplotlib.figure import Figure
from measure import Row, Samples, percentile

PARTS = {
    "peers": versus.rows,
    "costs": costs.rows,
    "copies": copies.rows,
    "deno": deno.rows,
    "imports": imports.rows,
    "levels": levels.rows,
    "machine": machine.rows,
    "network": network.rows,
    "saving": saving.rows,
    "stops": stops.rows,
    "transfer": transfer.rows,
    "load": load.rows,
    "spinning": load.spinning_rows,
}


def figure(samples: Samples, unit: str) -> str:
    ranks = (50, 99) if len(samples) > 1 else (50,)
    values = [percentile(samples, rank) * (1000 if unit == "ms" else 1) for rank in ranks]
    places = (max(0, 2 - math.floor(math.log10(value))) if value else 0 for value in values)
    return (
        " / ".join(f"{value:,.{min(it, 3)}f}" for value, it in zip(values, places, strict=True))
        + f" {unit}"
    )


def columns(row: Row) -> dict[str, str]:
    others = "; ".join(f"{name} {figure(samples, row.unit)}" for name, samples in row.peers.items())
    shown = {"Work": row.work, "cellkeep, p50 / p99": figure(row.ours, row.unit)}
    if row.at_most is None:
        return shown | {"Remarks": "; ".join(filter(None, [others, row.remark]))}
    missed = "" if row.ratio <= row.at_most else " (missed)"
    return shown | {
        "Peers, p50 / p99": others,
        "Ratio": f"{row.ratio:.3g}{missed}",
        "Goal": f"{row.at_most}",
    }


def draw(rows: list[Row], path: Path) -> None:
    chart = Figure(figsize=(9, 5), layout="constrained")
    axes = chart.subplots()
    labels = [f"{row.work}\nagainst {next(iter(row.peers))}".replace("`", "") for row in rows]
    colours = ["#2a7f62" if row.ratio <= (row.at_most or 0) else "#c0503c" for row in rows]
    axes.barh(labels, [row.ratio for row in rows], color=colours)
    axes.scatter(
        [row.at_most or 0 for row in rows], labels, marker="|", s=300, color="black", label="goal"
    )
    axes.set(xscale="log", xlabel="cellkeep's median over the peer's (less is better)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.tick_params(axis="y", labelsize=7)
    axes.invert_yaxis()
    axes.legend(markerscale=0.5, loc="center right")
    with rc_context({"svg.fonttype": "none"}):
        chart.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="only these (default: all)")
    parser.add_argument("--chart", type=Path, help="where to save the peers' chart")
    arguments = parser.parse_args()
    for part in arguments.part or PARTS:
        rows: list[Row] = []
        for row in PARTS[part]():
            shown = columns(row)
            if not rows:
                print(f"\n| {' | '.join(shown)} |\n{'|---' * len(shown)}|")
            print(f"| {' | '.join(shown.values())} |", flush=True)
            rows.append(row)
        if part == "peers" and arguments.chart:
            draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
