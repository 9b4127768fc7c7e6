"""Sums of a thin plate spline's radial functions: r^(2m - d), times log(r) in an even dimension d.

Each is the Green's function up to a constant factor.
"""

import math

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import kernel

_BITS_OF_ROOT_HALF = np.float64(0.5**0.5).view(np.int64)


def radial_matrix(points: Matrix, knots: Matrix, order: int) -> Matrix:
    """Of shape (points, knots)."""
    values = np.zeros((len(points), len(knots)))
    _fill(np.ascontiguousarray(points), np.ascontiguousarray(knots.T), order - (knots.shape[1] + 1) // 2, values)
    return values


class LineSums:
    """The sum over j of weights[j] |x - knots[j]|^(2 order - 1), which is a polynomial between sorted knots."""

    def __init__(self, knots: Vector, order: int, weights: Matrix) -> None:
        self.knots, degree = np.array(knots), 2 * order - 1
        self.coefficients = np.zeros((len(knots) + 1, degree + 1, weights.shape[1]))
        binomials = np.array([math.comb(degree, power) for power in range(degree + 1)], float)
        _fill_pieces(self.knots, binomials, np.array(weights, order="C"), self.coefficients)

    def at(self, x: Vector) -> Matrix:
        sums = np.zeros((len(x), self.coefficients.shape[2]))
        _evaluate_pieces(self.coefficients, self.knots.searchsorted(x), np.array(x), sums)
        return sums


@kernel
def _fill_pieces(knots: Vector, binomials: Vector, weights: Matrix, pieces: Matrix) -> None:
    """Each piece's polynomial, highest power first: the terms of the knots below it, less those of the knots above."""
    for at in range(len(knots)):
        moment = 1.0
        for power in range(len(binomials)):
            for column in range(weights.shape[1]):
                term = binomials[power] * moment * weights[at, column]
                pieces[at + 1, power, column] = pieces[at, power, column] + term
            moment *= -knots[at]
    for at in range(len(pieces)):
        for power in range(len(binomials)):
            for column in range(weights.shape[1]):
                pieces[at, power, column] = 2 * pieces[at, power, column] - pieces[-1, power, column]


@kernel
def _evaluate_pieces(pieces: Matrix, places: Indices, x: Vector, sums: Matrix) -> None:
    for row in range(len(x)):
        for power in range(pieces.shape[1]):
            for column in range(pieces.shape[2]):
                sums[row, column] = sums[row, column] * x[row] + pieces[places[row], power, column]


@kernel
def _fill(points: Matrix, knots: Matrix, power: int, values: Matrix) -> None:
    squared = np.empty(knots.shape[1])
    for row in range(len(points)):
        squared[:], out = 1e-300, values[row]
        for axis in range(len(knots)):
            here = points[row, axis]
            for at in range(len(out)):
                squared[at] += (here - knots[axis, at]) ** 2
        if len(knots) % 2:
            np.sqrt(squared, out)
        else:
            _log(squared, out)
        for _ in range(power):
            out *= squared


@kernel
def _log(values: Vector, out: Vector) -> None:
    """To rounding, for positive values. Unlike the library's, it compiles to vector instructions."""
    bits, out_bits = values.view(np.int64), out.view(np.int64)
    for at in range(len(values)):
        exponent = (bits[at] - _BITS_OF_ROOT_HALF) >> 52
        out_bits[at] = bits[at] - (exponent << 52)
        ratio, series = (out[at] - 1) / (out[at] + 1), 0.0
        for odd in range(19, 0, -2):
            series = series * (ratio * ratio) + 2 / odd
        out[at] = ratio * series + np.int32(exponent) * math.log(2)
