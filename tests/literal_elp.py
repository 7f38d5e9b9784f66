"""ELP as its definition reads, one window and one pixel at a time. It shares no code with the product."""

import math
import statistics
from collections import Counter
from functools import cache
from itertools import pairwise, product

import numpy as np


@cache
def weights(side, degrees):
    """For each bin, the whole weight of each pixel."""
    origin, theta = (side + 1) // 2 - 1, math.radians(degrees)
    shares = Counter()
    for row, column, dx, dy in product(range(side), range(side), (-0.25, 0.25), (-0.25, 0.25)):
        rho = (column - origin + dx) * math.cos(theta) + (origin - row + dy) * math.sin(theta)
        below = math.floor(rho)
        shares[below, row, column] += (1 - (rho - below)) / 4
        shares[below + 1, row, column] += (rho - below) / 4
    places = list(product(range(side), range(side)))
    return np.array(
        [[round(2048 * shares[rho, row, column]) for row, column in places] for rho in range(-origin, side - origin)]
    )


def project(window, degrees):
    return (weights(len(window), degrees) * window.astype(np.int64).ravel()).sum(axis=1).tolist()


def window_codes(window, homogeneity=0.95, adjuncts=(45, 90, 135), anchor="amplitude", bits=None):
    pixels = window.ravel().tolist()
    median, bits = statistics.median(pixels), bits or 8 * window.itemsize
    if 1 - math.sqrt(sum((pixel - median) ** 2 for pixel in pixels)) / 2**bits >= homogeneity:
        return [-1] * (1 + len(adjuncts))
    strength = max if anchor == "amplitude" else lambda bins: sum(abs(b - a) for a, b in pairwise(bins))
    best = max(range(180), key=lambda degrees: strength(project(window, degrees)))  # The first of equals.
    codes = []
    for offset in (0, *adjuncts):
        differences = [b - a for a, b in pairwise(project(window, (best + offset) % 180))]
        codes.append(int("".join("1" if b > a else "0" for a, b in pairwise(differences)), 2))
    return codes


def image_codes(image, window=10, stride=1, **settings):
    rows, columns = (range(0, size - window + 1, stride) for size in image.shape)
    return np.array([[window_codes(image[y : y + window, x : x + window], **settings) for x in columns] for y in rows])


def descriptor(image, grid, merged):
    height, width, found = image.shape[0] // grid[0], image.shape[1] // grid[1], []
    for row, column in product(range(grid[0]), range(grid[1])):
        counts = np.zeros((4, 256))
        for codes in image_codes(image[row * height :, column * width :][:height, :width]).reshape(-1, 4):
            if codes[0] >= 0:
                counts[range(4), codes] += 1
        found += list((counts.sum(axis=0) if merged else counts.ravel()) / max(1, counts.sum()))
    return found
