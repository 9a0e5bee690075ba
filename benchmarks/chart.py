"""Draws the README's chart from the `--output` of `against_fasttext`."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = [
    ("imdb", "seconds", "IMDB: from nothing to trained"),
    ("banking77", "seconds", "banking77: to 89.7% accuracy"),
    ("imdb", "scoring seconds", "Scoring 25,000 reviews"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    figure, axes = plt.subplots(1, len(PANELS), figsize=(10, 1.5), sharey=True, layout="tight")
    for panel, (part, key, title) in zip(axes, PANELS, strict=True):
        seconds = {name: figures[key] for name, figures in reversed(results[part].items())}
        bars = panel.barh(list(seconds), list(seconds.values()), color=["#9aa5b1", "#d00000"])
        panel.bar_label(bars, fmt="%.1f s", padding=4)
        panel.set(xticks=[], xlim=(0, 1.25 * max(seconds.values())))
        panel.set_title(title, loc="left", fontsize=11)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
