"""The empty figure, and users' text in it."""

from collections.abc import Hashable, Sequence
from typing import Any

MOST_CURVES = 10  # matplotlib has ten colours
_LONGEST_LABEL = 45


def new_figure(n_panels: int, width: float, height: float) -> tuple[Any, Any]:
    """Panels side by side. A notebook shows the figure once, when it is the value of a cell."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('plot() needs matplotlib: install ssppy with its extra "plot".') from None
    figure, axes = pyplot.subplots(1, n_panels, figsize=(width, height), layout="constrained", squeeze=False)
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
    for panel in axes[0]:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes[0]


def plain(text: Any) -> str:
    """Keep matplotlib from reading a user's $ as mathematics."""
    return str(text).replace("$", r"\$")


def shortened(label: Any, longest: int = _LONGEST_LABEL) -> str:
    """Without its middle, if it would crowd out the plot."""
    text, half = str(label), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def label_curves(panel: Any, title: str, outputs: Sequence[Hashable] | None) -> None:
    """Add a legend of the classes or quantiles, if the model has several."""
    if outputs is not None:
        title += f" ({MOST_CURVES} of {len(outputs)})" if len(outputs) > MOST_CURVES else ""
        panel.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
