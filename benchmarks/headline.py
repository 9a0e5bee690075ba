"""Runs the main comparison of each of the three tasks, and draws the README's chart."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks import against_fasttext, recommendation, tagging

# The length and the label of each side's bar. The last side is the peer.
Bars = dict[str, tuple[float, str]]


def classification(folder: Path) -> Bars:
    return {
        name: (found["seconds"], f"{found['seconds']:.1f} s, {found['accuracy']:.1f}%")
        for name, found in against_fasttext.run("imdb", folder, runs=3).items()
    }


def entities(folder: Path) -> Bars:
    return {
        name: (seconds, f"{seconds:.0f} s, F1 {100 * f1:.1f}")
        for name, (seconds, f1) in tagging.compare(tagging.snips, folder, "test").items()
    }


def next_item(folder: Path) -> Bars:
    return {name: (rate, f"{rate:.1%}") for name, rate in recommendation.beauty(folder).items()}


def draw(panels: dict[str, Bars], picture: Path) -> None:
    figure, axes = plt.subplots(1, len(panels), figsize=(12, 1.9), layout="tight")
    for panel, (title, bars) in zip(axes, panels.items(), strict=True):
        lengths, labels = zip(*bars.values(), strict=True)
        colors = ["#d00000"] * (len(bars) - 1) + ["#9aa5b1"]
        panel.bar_label(panel.barh(list(bars), lengths, color=colors), labels, padding=4)
        panel.set(xticks=[], xlim=(0, 1.55 * max(lengths)), ylim=(2.5, -0.5))
        panel.set_title(title, loc="left", fontsize=11)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(picture, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--picture", type=Path, required=True)
    args = parser.parse_args()
    panels = {
        "Classification: time to train on IMDB": classification(args.data_dir),
        "Tagging: time to train on SNIPS": entities(args.data_dir),
        "Recommendation: HR@10 on Beauty": next_item(args.data_dir),
    }
    draw(panels, args.picture)


if __name__ == "__main__":
    main()
