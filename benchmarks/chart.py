"""Draw docs/performance.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
MICROSECONDS = {"ns": 1e-3, "µs": 1, "ms": 1e3}
PANELS = {"One call": ("µs", "One call"), "Scrape": ("ms", "A scrape of 1,000 label sets")}


def rows(work: str) -> list[tuple[str, str, str]]:
    """Each peer, with forkmeter's time and its own."""
    found, peer = [], ""
    for named, what, ours, theirs in re.findall(
        r"(?m)^\|(.*?)\| (.*?) \| (\S+ .s) \| (\S+ .s) \|", PAGE.read_text()
    ):
        peer = named.strip() or peer
        if what.startswith(work):
            found.append(
                (peer + what.removeprefix(work).replace(", ", "\n(") + ")" * ("," in what), ours, theirs)
            )
    return found


def main() -> None:
    matplotlib.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "forkmeter", "font.family": "sans-serif"}
    )
    figure = Figure((10, 3.4), layout="constrained")
    for axes, (work, (unit, title)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        peers, *sides = zip(*rows(work), strict=True)
        for offset, label, colour, times in zip(
            (-0.2, 0.2), ("forkmeter", "the peer"), ("#1f6feb", "#9aa4b0"), sides, strict=True
        ):
            widths = [float(time[:-3]) * MICROSECONDS[time[-2:]] / MICROSECONDS[unit] for time in times]
            bars = axes.barh(
                [at + offset for at in range(len(peers))], widths, 0.4, color=colour, label=label
            )
            axes.bar_label(bars, times, padding=3)
        axes.set(
            title=title, xlabel=f"{unit}; shorter is better", yticks=range(len(peers)), yticklabels=peers
        )
        axes.invert_yaxis()
        axes.margins(x=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
