"""Drawing the learning curves of one or more runs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from brainpy import extras
from brainpy.training.logging.metrics_file import Record

LINE_STYLES = {"training": "-", "validation": "--"}
PANELS_ACROSS = 3
PANEL_WIDTH, PANEL_HEIGHT = 4.4, 3.6
"""In inches."""
MAX_EPOCHS_MARKED = 40


def draw(runs: Mapping[str, Sequence[Record]], logarithmic: bool = False) -> Any:
    """Return a matplotlib figure with a panel for each metric and one for the rate."""
    names = list(dict.fromkeys(name for records in runs.values() for each in records for name in each["training"]))
    across = min(len(names) + 1, PANELS_ACROSS)
    down = math.ceil((len(names) + 1) / across)
    size = PANEL_WIDTH * across, PANEL_HEIGHT * down
    figure = extras.require("matplotlib.figure", extra="plot").Figure(size, layout="constrained")
    panels = [figure.add_subplot(down, across, number + 1) for number in range(len(names) + 1)]
    legend = {}
    for index, (model, records) in enumerate(runs.items()):
        epochs = [record["epoch"] for record in records]
        look = {"color": f"C{index}", "marker": "." if len(epochs) <= MAX_EPOCHS_MARKED else ""}
        panels[-1].plot(epochs, [record["rate"] for record in records], **look)
        for number, (part, style) in enumerate(LINE_STYLES.items()):
            look["color"] = f"C{index if len(runs) > 1 else number}"
            for panel, name in zip(panels, names):
                values = [record.get(part, {}).get(name) for record in records]
                if any(value is not None for value in values):
                    points = [math.nan if value is None else value for value in values]
                    legend[f"{model}, {part}" if len(runs) > 1 else part] = panel.plot(epochs, points, style, **look)[0]
    for panel, title in zip(panels, [*names, "learning rate"]):
        panel.set_title(title, parse_math=False)
        panel.set(xlabel="epoch", yscale="log" if logarithmic else "linear")
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
        panel.grid(alpha=0.3)
    if len(runs) == 1:
        figure.suptitle(next(iter(runs)), parse_math=False)
    key = figure.legend(legend.values(), [""] * len(legend), loc="outside lower center", ncols=2, frameon=False)
    for text, label in zip(key.get_texts(), legend):
        text.set(text=label, parse_math=False)
    return figure
