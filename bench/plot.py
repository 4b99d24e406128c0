"""Plots latency against throughput, from the curves that a benchmark saved."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run plot", description=__doc__)
    parser.add_argument("curves", type=Path, metavar="CURVES.json")
    parser.add_argument("picture", type=Path, metavar="OUT.png")
    options = parser.parse_args()
    saved = json.loads(options.curves.read_text())

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(f"{saved['work']} at fixed arrival rates\n{saved['hardware']}", size="medium")
    for axes, quantile in zip(figure.subplots(1, 2, sharey=True), ("p50", "p99"), strict=True):
        for (name, runs), marker in zip(saved["curves"].items(), "xo^sDvP", strict=False):
            rates = [run["requests_per_second"] for run in runs]
            axes.loglog(rates, [run[f"{quantile}_us"] for run in runs], marker=marker, label=name)
        if floors := saved.get("floors"):
            axes.axhline(
                floors["latency_us"], color="grey", linestyle="--", label="The model alone"
            )
            axes.axvline(floors["rate"], color="grey", linestyle="--")
        axes.set(xlabel="Frames a second", ylabel=f"{quantile} latency, µs")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,.0f}")
            axis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(options.picture, dpi=90)


if __name__ == "__main__":
    main()
