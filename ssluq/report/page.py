"""Self-contained HTML pages, and the look that their figures share."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ssluq.io.records import write_bytes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ssluq.report"), autoescape=True, undefined=jinja2.StrictUndefined
)


def panels(
    rows: int, columns: int, size: tuple[float, float] = (3.3, 2.7), **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of axes of `size` inches each. It touches no global state."""
    figure = Figure(figsize=(size[0] * columns + 0.3, size[1] * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def picture(axes: Axes, image: np.ndarray, title: str = "", **options: Any) -> Any:
    """Shows an image without a frame. Three channels in [vmin, vmax] show as colour."""
    if image.ndim == 3 and image.shape[-1] == 3 and "cmap" not in options:
        low, high = options.pop("vmin", image.min()), options.pop("vmax", image.max())
        image = np.clip((image - low) / ((high - low) or 1), 0, 1)
    elif image.ndim == 3:
        image = image.mean(-1)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10)
    axes.spines[:].set_visible(False)
    options.setdefault("cmap", "gray")
    return axes.imshow(image, **options)


def embed(figure: Figure, path: Path | None = None) -> str:
    """The figure as a data address for a page. With `path`, it is saved there too."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    if path is not None:
        write_bytes(path, buffer.getvalue())
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_page(path: Path, template: str, **context: Any) -> Path:
    """Fills a template. Everything in `context` is escaped, so users' text stays text."""
    write_bytes(path, _TEMPLATES.get_template(template).render(context).encode(errors="replace"))
    return path
