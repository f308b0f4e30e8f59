"""The README's chart, from the rows of `compare`."""

from matplotlib.figure import Figure

from benchmarks.tools import PEERS

OURS = ("cleanup", "optimize")


def draw(rows, model_count, path):
    original, shown = rows[0][2], [row for row in rows if row[0] in (*PEERS, *OURS)]
    tools, broken, counts, seconds, _ = zip(*shown)
    panels = {
        "Models broken": [len(paths) for paths in broken],
        f"Computed targets left\n(of {original.computed_targets})": [
            left.computed_targets for left in counts
        ],
        f"allowzero=1 left\n(of {original.allowzero})": [left.allowzero for left in counts],
        f"Nodes left\n(of {original.nodes})": [left.nodes for left in counts],
        "Seconds": [round(value, 1) for value in seconds],
    }
    labels = [f"our {tool}" if tool in OURS else tool for tool in tools]
    colours = ["#1f6feb" if tool in OURS else "#9aa4ae" for tool in tools]
    figure = Figure(figsize=(11, 3), layout="constrained")
    figure.suptitle(f"{model_count} PyTorch exports. Shorter is better.", fontweight="bold")
    all_axes = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, values) in zip(all_axes, panels.items()):
        axes.bar_label(axes.barh(labels, values, color=colours), padding=3)
        axes.set(xticks=[], xlim=(0, max(values) * 1.3 or 1))
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False)
    all_axes[0].invert_yaxis()
    figure.savefig(path, dpi=110)
