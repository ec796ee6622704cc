"""Rows from the photographs that scikit-image and scikit-learn bundle, in a random order."""

import functools
import math

import numpy as np

from ..datasets import pictures, shuffled

# OpenCV makes each of a descriptor's 4×4 cells 1.5 times this many pixels wide.
KEYPOINT_SIZE = 4


@functools.cache
def dense_sift(count: int) -> np.ndarray:
    """SIFT descriptors at every second pixel, in both directions."""
    import cv2

    descriptors = []
    for picture in pictures():
        grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        places = np.mgrid[: grey.shape[1] : 2, : grey.shape[0] : 2].reshape(2, -1).T
        points = cv2.KeyPoint.convert(places.astype(np.float32), KEYPOINT_SIZE)
        descriptors.append(cv2.SIFT.create().compute(grey, points)[1].astype(np.uint8))
    return shuffled(np.vstack(descriptors), count)


def patches(count: int, columns: int) -> np.ndarray:
    """Square patches in three colours. With three columns, they are pixels."""
    side = math.isqrt(columns // 3)
    step, windows = min(side, 2), np.lib.stride_tricks.sliding_window_view
    found = [windows(picture, (side, side, 3))[::step, ::step] for picture in pictures()]
    return shuffled(np.vstack([part.reshape(-1, columns) for part in found]), count)
