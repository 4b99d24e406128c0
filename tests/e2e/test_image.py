import numpy as np
import pytest
from cases import RANDOM, sample
from rpc import F16, F32, I16, I32, INTEGERS, U8, U16


def transformed(image, matrix, offset, dtype):
    total = np.float32(0)
    for channel in range(image.shape[-1]):
        total = total + matrix[..., channel].astype(F32) * image[..., channel, None].astype(F32)
    total = total + np.asarray(offset, F32)
    if dtype in INTEGERS:
        total = np.clip(np.rint(total), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return total.astype(dtype)


@pytest.mark.parametrize(
    ("source", "target"), [(U8, U8), (U8, F32), (F32, U8), (U16, I16), (F16, F16)], ids=str
)
def test_linear_transform(check, source, target):
    for channels_in, channels_out in [(3, 3), (3, 1), (1, 4), (4, 3), (20, 17)]:
        matrix = sample(F32, (channels_out, channels_in)) / 3
        offset = sample(F32, (channels_out,)) * 20
        for shape in [(), (0, 4), (5, 3), (2, 61, 83)]:
            image = sample(source, (*shape, channels_in))
            given = {
                "images": image,
                "matrix": matrix,
                "dtype": None if source == target else target,
            }
            check(
                "linear_transform",
                transformed(image, matrix, offset, target),
                offset=offset,
                **given,
            )
            check("linear_transform", transformed(image, matrix, 0.5, target), offset=0.5, **given)


@pytest.mark.parametrize("size", [(5, 7), (48, 64), (4, 4)])
def test_a_matrix_for_each_image_of_a_batch(check, size):
    images, matrices, offsets = (
        sample(U8, (5, *size, 3)),
        sample(F32, (5, 3, 3)) / 3,
        sample(F32, (5, 3)),
    )
    each = matrices[:, None, None]
    for offset, spread in [(offsets, offsets[:, None, None]), (offsets[0], offsets[0])]:
        expected = transformed(images, each, spread, U8)
        check("linear_transform", expected, images=images, matrix=matrices, offset=offset)
    expected = transformed(images, matrices[0], offsets[:, None, None], U8)
    check("linear_transform", expected, images=images, matrix=matrices[0], offset=offsets)


def test_images_of_different_sizes_and_regions(check):
    images = [sample(U8, (*size, 3)) for size in [(9, 11), (40, 33), (6, 70)]]
    matrices, offsets = RANDOM.normal(0, 1, (3, 3, 3)), RANDOM.integers(0, 99, (3, 3))
    whole = [transformed(*parts, U8) for parts in zip(images, matrices, offsets, strict=True)]
    given = {"images": images, "matrix": matrices, "offset": offsets}
    check("linear_transform", whole, **given)
    check("linear_transform", [one[1:6, 2:9] for one in whole], roi=[2, 1, 7, 5], **given)
    regions = [whole[0], whole[1][30:, 3:4], whole[2][:0, 70:]]
    check("linear_transform", regions, roi=[0, 0, 11, 9, 3, 30, 1, 10, 70, 0, 0, 0], **given)


@pytest.mark.parametrize("dtype", [I32, F16, F32], ids=str)
def test_visualize_activation(check, dtype):
    activations = sample(dtype, (13, 17, 5))
    x = activations[..., 3].astype(F32)
    planes = np.stack([np.maximum(-x, 0), np.maximum(x, 0), 0 * x, 0 * x + 1, 0 * x + 1], -1)
    for layout, stored in [
        (None, activations),
        ("dimension_major", np.moveaxis(activations, -1, 0)),
    ]:
        given = {"activations": stored, "dimension": 3, "layout": layout}
        check("visualize_activation", x[..., None], channels=1, **given)
        check("visualize_activation", planes[..., :3], **given)
        for channels in (2, 4, 5):
            check("visualize_activation", planes[..., :channels], channels=channels, **given)
