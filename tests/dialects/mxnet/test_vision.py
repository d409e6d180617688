"""Resizing, regions and boxes, on examples small enough to work out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.mxnet_graphs import call, gradient

RAMP = np.arange(48, dtype=np.float32).reshape(1, 1, 6, 8)
BOXES = [
    [0, 0.5, 0.1, 0.1, 0.2, 0.2],
    [1, 0.4, 0.1, 0.1, 0.2, 0.2],
    [0, 0.3, 0.1, 0.1, 0.19, 0.19],
    [2, 0.6, 0.5, 0.5, 0.7, 0.8],
]


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"width": 4}, [0, 2, 4, 6]),
        ({"width": 4, "align_corners": False}, [0, 1.5, 4.5, 6]),
        ({"mode": "to_odd_up"}, [0, 3, 6]),
        ({"scale_height": 1, "scale_width": 1.5}, [0, 3, 6]),
    ],
)
def test_bilinear_resize(attrs, expected):
    assert_allclose(call("_contrib_BilinearResize2D", [[[[0, 6]]]], **attrs), [[[expected]]], atol=1e-6)


def test_adaptive_windows_overlap_where_sizes_do_not_divide():
    assert_allclose(call("_contrib_AdaptiveAvgPooling2D", [[[[0, 3, 6, 9, 12]]]], output_size=(1, 2)).ravel(), [3, 9])


def test_upsampling_brings_every_image_to_one_size():
    found = call("UpSampling", [[[[1, 2]]]], [[[[10]]]], scale=2, sample_type="nearest", multi_input_mode="sum")
    assert found.tolist() == [[[[11, 11, 12, 12]] * 2]]


def test_roi_pooling_takes_each_cells_maximum_and_sends_it_the_gradient():
    inputs, attrs = (RAMP, [[0, 0, 0, 4, 4], [0, 20, 20, 30, 30]]), {"pooled_size": (2, 2), "spatial_scale": 0.7}
    assert call("ROIPooling", *inputs, **attrs).reshape(2, 4).tolist() == [[9, 11, 25, 27], [0, 0, 0, 0]]
    assert np.flatnonzero(gradient("ROIPooling", *inputs, **attrs)).tolist() == [9, 11, 25, 27]


@pytest.mark.parametrize("sample_ratio", [-1, 2])
def test_roi_align_on_a_ramp_gives_the_value_at_each_cells_centre(sample_ratio):
    found = call(
        "_contrib_ROIAlign", RAMP, [[0, 2, 2, 10, 6]], pooled_size=2, spatial_scale=0.5, sample_ratio=sample_ratio
    )
    assert_allclose(found[0, 0], 8 * np.array([[1.5], [2.5]]) + [2, 4], rtol=1e-6)


def test_position_sensitive_cells_read_their_own_channels():
    planes = np.arange(8, dtype=np.float32).reshape(1, 8, 1, 1) + np.zeros((4, 4), np.float32)
    found = call(
        "_contrib_ROIAlign", planes, [[0, 0, 0, 3, 3]], pooled_size=2, spatial_scale=1, position_sensitive=True
    )
    assert_allclose(found, np.arange(8).reshape(1, 2, 2, 2), atol=1e-5)


def test_an_affine_transform_and_a_flow_move_the_image():
    kinds = {"transform_type": "affine", "sampler_type": "bilinear"}
    mirrored = call("SpatialTransformer", RAMP, [[-1, 0, 0, 0, 1, 0]], target_shape=(6, 8), **kinds)
    assert_allclose(mirrored, RAMP[..., ::-1], atol=1e-4)
    flow = np.stack([np.ones((1, 6, 8), np.float32), np.zeros((1, 6, 8), np.float32)], 1)
    moved = call("BilinearSampler", RAMP, call("GridGenerator", flow, transform_type="warp"))
    assert_allclose(moved, np.pad(RAMP[..., 1:], [(0, 0)] * 3 + [(0, 1)]), atol=1e-4)


@pytest.mark.parametrize(
    ("attrs", "kept"),
    [
        ({}, [3, 0, 1]),
        ({"force_suppress": True}, [3, 0]),
        ({"overlap_thresh": 0.9}, [3, 0, 1, 2]),
        ({"topk": 2}, [3, 0]),
        ({"valid_thresh": 0.55}, [3]),
        ({"background_id": 0}, [3, 1]),
    ],
)
def test_box_nms_keeps_the_best_of_each_class(attrs, kept):
    expected = [BOXES[row] for row in kept] + [[-1] * 6] * (4 - len(kept))
    assert_allclose(call("_contrib_box_nms", [BOXES, BOXES[::-1]], id_index=0, **attrs), [expected] * 2, rtol=1e-6)


def test_box_formats_and_overlaps():
    assert call("_contrib_box_nms", [[0, 1, 0, 0, 2, 4]], out_format="center").tolist() == [[0, 1, 1, 2, 2, 4]]
    assert_allclose(call("_contrib_box_iou", [[0, 0, 2, 2]], [[1, 1, 3, 3], [5, 5, 6, 6]]), [[1 / 7, 0]])


def test_multibox_anchors_surround_each_pixel():
    found = call("_contrib_MultiBoxPrior", np.zeros((1, 1, 1, 2), np.float32), sizes=(0.4, 0.2), ratios=(1, 4))
    first = [[0.15, 0.3, 0.35, 0.7], [0.2, 0.4, 0.3, 0.6], [0.05, 0.4, 0.45, 0.6]]
    assert_allclose(found[0], [*first, *(np.array(first) + np.array([0.5, 0, 0.5, 0]))], atol=1e-6)


def test_multibox_targets_decode_to_the_labelled_boxes():
    anchors = [[[0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1], [0.6, 0, 1, 0.3], [0, 0.7, 0.2, 1]]]
    labels = [[[1, 0.1, 0, 0.4, 0.4], [0, 0.7, 0.7, 0.9, 1], [-1] * 5]]
    scores = np.array([[[0, 0, 5, -5], [0] * 4, [0] * 4]], np.float32)
    offsets, mask, classes = call("_contrib_MultiBoxTarget", anchors, labels, scores, negative_mining_ratio=0.5)
    assert (mask.tolist(), classes.tolist()) == ([[1] * 8 + [0] * 8], [[2, 1, -1, 0]])
    chances = [[[0.1, 0.2, 1, 1], [0, 0.8, 0, 0], [0.9, 0, 0, 0]]]
    found = call("_contrib_MultiBoxDetection", chances, offsets, anchors)
    assert_allclose(found[0], [[1, 0.9, 0.1, 0, 0.4, 0.4], [0, 0.8, 0.7, 0.7, 0.9, 1], [-1] * 6, [-1] * 6], atol=1e-6)


def test_an_infinity_reaches_only_its_own_cell_of_a_position_sensitive_grid():
    data = np.ones((1, 1, 2, 2), np.float32)
    data[0, 0, 0] = -np.inf, np.nan
    attrs = {"spatial_scale": 1, "output_dim": 1, "pooled_size": 2, "group_size": 1}
    np.testing.assert_array_equal(call("_contrib_PSROIPooling", data, [[0, 0, 0, 1, 1]], **attrs), data)


@pytest.mark.parametrize(
    ("name", "shapes", "attrs", "message"),
    [
        ("_contrib_Proposal", [(2, 24, 2, 2), (2, 48, 2, 2), (2, 3)], {}, "MultiProposal takes a batch"),
        ("_contrib_Proposal", [(1, 18, 2, 2), (1, 36, 2, 2), (1, 3)], {}, r"cls_prob must be \(1, 24"),
        ("Correlation", [(1, 1, 4, 4)] * 2, {"max_displacement": 2}, "does not fit"),
        ("Correlation", [(1, 1, 4, 4)] * 2, {"kernel_size": 2}, "must be odd"),
        (
            "_contrib_DeformableConvolution",
            [(1, 1, 4, 4), (1, 8, 4, 4), (1, 1, 2, 2), (1,)],
            {"kernel": (2, 2), "num_filter": 1},
            r"offset must be \(1, 8, 3, 3\)",
        ),
    ],
)
def test_a_detection_or_flow_operator_names_what_does_not_fit(name, shapes, attrs, message):
    with pytest.raises(ValueError, match=message):
        call(name, *(np.ones(shape, np.float32) for shape in shapes), **attrs)
