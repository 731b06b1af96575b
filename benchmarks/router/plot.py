"""`make plot`: draws the router's figures as shares of SMG's."""

import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

figures_path, image_path = sys.argv[1:]
rows = [
    row for row in json.loads(Path(figures_path).read_text()) if "SMG" in row.get("against", "")
]
ratios = [statistics.median(row["ours"]) / statistics.median(row["theirs"]) for row in rows]

figure = Figure(figsize=(9, 1 + len(rows) / 4), layout="constrained")
axes = figure.subplots()
colours = ["#2a7ab0" if ratio <= 1 else "#c8652b" for ratio in ratios]
bars = axes.barh([row["measure"] for row in rows], ratios, color=colours, height=0.6)
axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
axes.axvline(1, color="black", linewidth=1)
axes.invert_yaxis()
axes.set_xlabel("tokenwire / SMG, medians (lower is better)")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(image_path, dpi=110)
