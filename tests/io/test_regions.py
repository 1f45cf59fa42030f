"""Label images and Fiji's selections."""

import numpy as np
import pytest
import roifile
import tifffile
from matplotlib.path import Path as Outline
from PIL import Image
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from ssluq import InputError, io

SIZE = 20, 24
LABELS = np.zeros(SIZE, np.uint16)
LABELS[2:5, 3:9], LABELS[10:, 20:] = 300, 2


def read(path, shape=SIZE, axes=None):
    np.save(path.parent / "input.npy", np.random.default_rng(0).normal(size=shape))
    like = io.read_images(path.parent / "input.npy", axes=axes)
    return io.read_regions(path, like, SIZE)


def masks(regions):
    return regions.sums.matrix.toarray().reshape(-1, *SIZE)


SAVERS = {
    "cellpose_cp_masks.png": lambda path: Image.fromarray(LABELS).save(path),
    "napari.tif": lambda path: tifffile.imwrite(path, np.int32(LABELS), compression="zlib"),
    "fiji.tif": lambda path: tifffile.imwrite(path, np.float32(LABELS), imagej=True),
    "with_axes_of_one.npy": lambda path: np.save(path, np.int64(LABELS)[None, ..., None]),
}


@pytest.mark.parametrize("name", SAVERS)
def test_labels_are_read_as_programs_save_them(tmp_path, name):
    SAVERS[name](tmp_path / name)
    regions = read(tmp_path / name, (3, *SIZE))(2)
    assert list(regions.names.label) == [2, 300]
    np.testing.assert_array_equal(masks(regions), [LABELS == 2, LABELS == 300])


def test_labels_follow_the_axes_of_their_input(tmp_path):
    np.save(tmp_path / "l.npy", np.stack([LABELS, 0 * LABELS, LABELS == 2], -1))
    at = read(tmp_path / "l.npy", (*SIZE, 3), "YXZ")
    assert [list(at(frame).names.label) for frame in range(3)] == [[2, 300], [], [1]]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (LABELS.T, "has shape 24x20, but labels for input.npy need 20x24"),
        (LABELS / 7, "whole numbers"),
        (-np.int32(LABELS), "positive labels"),
        (0 * LABELS, "positive labels"),
        (np.array({"masks": LABELS}), "pickled"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(tmp_path, labels, words):
    np.save(tmp_path / "l.npy", labels)
    with pytest.raises(InputError, match=f"l.npy: .*{words}"):
        read(tmp_path / "l.npy")


def box(kind, **more):
    return ImagejRoi(roitype=kind, left=4, top=2, right=13, bottom=7, **more)


def test_areas_hold_the_pixels_whose_centres_lie_inside(tmp_path):
    corners = np.array([[1.2, 1.3], [18.1, 4.4], [9.3, 9.1], [26.7, 17.2], [3.4, 15.6]])
    path = np.float32(
        [0, 0, 0, 1, 9, 0, 1, 9, 9, 1, 0, 9, 4, 0, 3, 3, 1, 5, 3, 1, 5, 5, 1, 3, 5, 4]
    )
    ring = box(ROI_TYPE.RECT, multi_coordinates=path, shape_roi_size=len(path), name="ring")
    rois = [box(ROI_TYPE.RECT, name="=a"), box(ROI_TYPE.OVAL), ImagejRoi.frompoints(corners), ring]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois, name=list("abcd"))
    regions = read(tmp_path / "RoiSet.zip")(0)
    y, x = np.indices(SIZE) + 0.5
    expected = [
        (abs(x - 8.5) < 4.5) & (abs(y - 4.5) < 2.5),
        np.hypot((x - 8.5) / 4.5, (y - 4.5) / 2.5) < 1,
        Outline(corners).contains_points(np.c_[x.ravel(), y.ravel()]).reshape(SIZE),
        (np.maximum(x, y) < 9) & (np.maximum(abs(x - 4), abs(y - 4)) > 1),
    ]
    np.testing.assert_array_equal(masks(regions), expected)
    assert list(regions.names.label) == [1, 2, 3, 4] and regions.names.roi[0] == "=a"


def test_a_line_is_a_profile_and_each_point_a_pixel(tmp_path):
    line = ImagejRoi(roitype=ROI_TYPE.LINE, x1=2, y1=5, x2=6, y2=5)
    points = ImagejRoi.frompoints([[7, 3], [9, 11]])
    points.roitype = ROI_TYPE.POINT
    roifile.roiwrite(tmp_path / "set.zip", [line, points], name=["line", "points"])
    regions, image = read(tmp_path / "set.zip")(0), np.arange(480.0).reshape(SIZE)
    assert list(regions.sums(image)) == [*image[5, 2:7], image[3, 7], image[11, 9]]
    assert list(regions.names.position[:5]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (ImagejRoi(roitype=ROI_TYPE.RECT, left=40, right=50, bottom=5).tobytes(), "not lie on"),
        (box(ROI_TYPE.RECT, options=ROI_OPTIONS.SPLINE_FIT).tobytes(), "spline"),
        (box(ROI_TYPE.RECT).tobytes()[:30], "truncated or corrupt"),
    ],
)
def test_bad_selections_are_refused_with_their_cause(tmp_path, content, words):
    (tmp_path / "a.roi").write_bytes(content)
    with pytest.raises(InputError, match=f"a.roi: .*{words}"):
        read(tmp_path / "a.roi")
