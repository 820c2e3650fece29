"""The word graph, the map of the vocabulary, and an audit's accuracies."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from conceptlens.celf.vocabulary import Entry
from conceptlens.report.drawing import new_figure

_BARS = 30
_GREY = (0.8, 0.8, 0.8, 1.0)


def figure_image(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # scripts that the default font lacks
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def word_graph_image(graph: nx.Graph, labels: dict[int, str], groups: dict[int, int]) -> Image.Image:
    """Words in reading order, arcs as thick as their weight, and one colour for each concept."""
    nodes = sorted(graph)[:24]
    figure = Figure((min(2 + 0.95 * len(nodes), 12), 1.3), dpi=100)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.8, len(nodes) - 0.2), ylim=(-0.55, 1))
    axes.axis("off")
    angles = np.linspace(0, np.pi, 30)
    for first, second, weight in graph.subgraph(nodes).edges(data="weight"):
        left, right = sorted((nodes.index(first), nodes.index(second)))
        xs, height = (left + right) / 2 + (right - left) / 2 * np.cos(angles), min(0.3 + 0.15 * (right - left), 0.9)
        axes.plot(xs, height * np.sin(angles), color="0.4", linewidth=0.5 + 2.5 * weight, zorder=1)
    for x, node in enumerate(nodes):
        axes.scatter(x, 0, s=160, color=colormaps["tab10"](groups[node] % 10) if node in groups else _GREY, zorder=2)
        axes.text(x, -0.2, labels[node][:16], ha="center", va="top", fontsize=9, parse_math=False)
    return figure_image(figure)


def _label_where_free(figure: Figure, points: np.ndarray, names: Sequence[str]) -> None:
    renderer = FigureCanvasAgg(figure).get_renderer()
    taken: list[Bbox] = []
    for point, name in zip(points, names, strict=True):
        text = figure.axes[0].annotate(
            name[:30], point, (0, 5), textcoords="offset points", ha="center", fontsize=8, parse_math=False
        )
        box = text.get_window_extent(renderer)
        if box.count_overlaps(taken):
            text.remove()
        else:
            taken.append(box)


def vocabulary_map(entries: Sequence[Entry], vectors: np.ndarray) -> Image.Image:
    """Entries by t-SNE of their names' embeddings; size shows images, and colour the parent cluster."""
    from sklearn.manifold import TSNE

    points = TSNE(perplexity=min(20, (len(vectors) - 1) / 3), metric="cosine", random_state=0).fit_transform(vectors)
    parents = list(dict.fromkeys(entry.parent for entry in entries if entry.parent))
    colours = [colormaps["tab20"](parents.index(e.parent) % 20) if e.parent else _GREY for e in entries]
    images = np.array([entry.images for entry in entries], dtype=float)
    figure = Figure((11.4, 7.5), dpi=100)
    axes = figure.add_axes((0.04, 0.02, 0.92, 0.96))
    axes.axis("off")
    axes.scatter(
        points[:, 0], points[:, 1], s=15 + 250 * images / max(images.max(), 1), c=colours, alpha=0.75, linewidths=0
    )
    axes.autoscale_view()
    _label_where_free(figure, points, [entry.name for entry in entries])
    return figure_image(figure)


def accuracy_figure(accuracies: Sequence[Mapping[str, Any]]) -> Figure:
    """The worst classes' accuracies with their intervals. The first row, that of all photos, is a line."""
    whole, classes = accuracies[0], accuracies[1 : _BARS + 1]
    figure = new_figure(7, 1.2 + 0.28 * len(classes))
    axes, places = figure.add_subplot(), range(len(classes))
    axes.barh(places, [row["accuracy"] for row in classes], color="#e8590c")
    axes.hlines(places, [row["low"] for row in classes], [row["high"] for row in classes], color="black")
    axes.axvline(whole["accuracy"], color="grey", linestyle="--")
    axes.set_yticks(places, [f"{row['label'][:40]} ({row['photos']})" for row in classes], parse_math=False)
    axes.set(xlim=(0, 1), xlabel="Accuracy, with its 95% interval")
    axes.invert_yaxis()
    return figure
