"""ImageJ's calibrations of space and intensity, as its `FileOpener` and `CurveFitter` read them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ssluq.errors import InputError

# What an output inherits. The intensity function is applied instead: 32-bit files cannot have one.
FIELDS = (
    *("unit", "yunit", "zunit", "spacing", "xorigin", "yorigin", "zorigin", "inverty"),
    *("finterval", "tunit", "fps", "mode", "vunit"),
)
_NO_FUNCTION, _OPTICAL_DENSITY = 20, 21
# By the number in the field `cf`, of the stored value x and the coefficients c0, c1 and so on.
_FUNCTIONS: dict[int, Callable[[np.ndarray, list[float]], np.ndarray]] = {
    **dict.fromkeys(range(4), lambda x, c: np.polyval(c[::-1], x)),
    4: lambda x, c: c[0] * np.exp(c[1] * x),
    5: lambda x, c: c[0] * x ** c[1],
    6: lambda x, c: np.where(x == 0, -1000 * c[0], c[0] * np.log(c[1] * x)),
    7: lambda x, c: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
    8: lambda x, c: np.where(x > c[0], c[1] * (x - c[0]) ** c[2] * np.exp((c[0] - x) / c[3]), 0),
    9: lambda x, c: c[0] + c[1] * np.log(x - c[2]),
    10: lambda x, c: np.where(
        (c[0] <= x) & (x < c[3]), c[2] * ((x - c[0]) / (c[3] - x)) ** (1 / c[1]), 0
    ),
    11: lambda x, c: c[0] * np.exp(-c[1] * x) + c[2],
    12: lambda x, c: c[0] + (c[1] - c[0]) * np.exp(-((x - c[2]) ** 2) / (2 * c[3] ** 2)),
    13: lambda x, c: c[0] * (1 - np.exp(-c[1] * x)) + c[2],
}


def calibrated(array: np.ndarray, fields: Mapping[str, Any], is_inverted: bool) -> np.ndarray:
    """The values that ImageJ shows. `is_inverted` says that zero is displayed as white."""
    function = fields.get("cf", _NO_FUNCTION)
    if function == _NO_FUNCTION or array.dtype.kind != "u" or array.itemsize > 2:
        return array
    x = np.arange(2 ** (8 * array.itemsize), dtype=float)
    if function == _OPTICAL_DENSITY and array.itemsize == 1:
        table = np.log10(255 / np.maximum(255 - x if is_inverted else x, 0.5))
    elif function in _FUNCTIONS:
        coefficients = [fields[f"c{index}"] for index in range(5) if f"c{index}" in fields]
        with np.errstate(all="ignore"):  # A curve need not be defined at values that are unused.
            table = _FUNCTIONS[function](x, coefficients)
    else:
        raise InputError(
            f"has an unknown intensity calibration (cf={function}); convert it to 32-bit in ImageJ"
        )
    with np.errstate(over="ignore"):
        return np.float32(np.maximum(table, 0) if fields.get("zeroclip") else table)[array]


def steps(fields: Mapping[str, Any], resolution: tuple[float, ...]) -> dict[str, tuple[float, str]]:
    """The size of a voxel along each axis, with that axis's unit."""
    sizes = {axis: 1 / density for axis, density in zip("XY", resolution, strict=False)}
    if "spacing" in fields:
        sizes["Z"] = abs(fields["spacing"])
    unit = fields.get("unit", "")
    return {axis: (size, fields.get(f"{axis.lower()}unit", unit)) for axis, size in sizes.items()}


def zoomed(fields: Mapping[str, Any], zoom: Mapping[str, int]) -> dict[str, Any]:
    """The fields of an upsampled result. The origin is counted in pixels."""
    factors = {f"{axis.lower()}origin": factor for axis, factor in zoom.items()}
    return {
        name: each * factors[name] if name in factors else each for name, each in fields.items()
    }
