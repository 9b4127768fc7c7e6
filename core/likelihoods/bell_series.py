"""The series in the Tweedie and Skellam densities, as Taylor coefficients for `taylor.differentiable`.

The terms of each form a bell, and are summed outwards from its peak. A wide bell is summed in strides of a third of
its deviation, which loses nothing.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import kernel

_NEGLIGIBLE = 1e-18
_FURTHEST_PEAK = 1e20
_TABULATED = 512
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


@kernel
def _saturated(shape: float) -> tuple[float, float, float, float]:
    """`special.gamma_saturated`, and its derivatives in log(shape)."""
    x, value, first, second, third = shape, -0.5 * math.log(2 * math.pi), 0.0, 0.0, 0.0
    while x < 12:
        growth = math.log1p(1 / x)
        value, first = value + 1 - (x + 1) * growth, first + 1 / x - growth
        second, third = second - 1 / (x * x * (x + 1)), third + (3 * x + 2) / (x**3 * (x + 1) ** 2)
        x += 1
    value, first, second, third = value + math.log(x) / 2, first + 0.5 / x, second - 0.5 / x**2, third + 1 / x**3
    for at, coefficient in enumerate(_STIRLING):
        power = 2 * at + 1
        term = coefficient / x**power
        value, first = value - term, first + term * power / x
        second -= term * power * (power + 1) / x**2
        third += term * power * (power + 1) * (power + 2) / x**3
    first, second, third = shape * first, shape**2 * second, shape**3 * third
    return value, first, first + second, first + 3 * second + third


@kernel
def _tweedie_constants(count: float, shape: float) -> tuple[float, float, float, float, float]:
    """log(count), then the part of its term that the rate leaves alone, with derivatives in log(shape)."""
    value, first, second, third = _saturated(count * shape)
    return math.log(count), value + _saturated(count)[0] - math.log(count), first, second, third


@kernel
def tweedie(log_rate: Vector, log_shape: Vector) -> tuple[Vector, Matrix]:
    """y f(y) at mu = y, for a Poisson number of gamma amounts: its logarithm, and its expansion as a share of itself.

    Each term is a Poisson times a gamma density, both written around their modes so that nothing cancels.
    """
    logarithms, expansions = np.full(len(log_rate), np.nan), np.full((10, len(log_rate)), np.nan)
    table, tabulated_at, sums = np.zeros((_TABULATED, 5)), np.full(_TABULATED, np.nan), np.zeros(10)
    for row in range(len(log_rate)):
        rate, shape = math.exp(log_rate[row]), math.exp(log_shape[row])
        if not (0 < rate < _FURTHEST_PEAK and 0 < shape < math.inf):
            continue
        peak, stride = max(np.floor(rate + 0.5), 1.0), max(np.floor(math.sqrt(rate / (1 + shape)) / 3), 1.0)
        sums[:], at_peak = 0, 0.0
        for step in (stride, -stride):
            count, term = peak + min(step, 0), 1.0
            while count > 0 and term > _NEGLIGIBLE:
                at = int(count) if count < _TABULATED else 0
                if at == 0 or tabulated_at[at] != shape:
                    for column, constant in enumerate(_tweedie_constants(count, shape)):
                        table[at, column] = constant
                    tabulated_at[at] = shape
                excess = rate - count
                log_ratio = log_rate[row] - table[at, 0] if at else math.log1p(excess / count)
                deviance = excess - count * log_ratio
                value = table[at, 1] - (1 + shape) * deviance
                at_peak = value if count == peak else at_peak
                term = math.exp(value - at_peak)
                # The derivatives of the term's logarithm, in u = log(rate) and v = log(shape).
                u, uu, uv, uuv = -(1 + shape) * excess, -(1 + shape) * rate, -shape * excess, -shape * rate
                v, vv, vvv = (
                    table[at, 2] - shape * deviance,
                    table[at, 3] - shape * deviance,
                    table[at, 4] - shape * deviance,
                )
                sums[0] += term
                sums[1] += term * v
                sums[2] += term * (vv + v * v) / 2
                sums[3] += term * (vvv + 3 * v * vv + v**3) / 6
                sums[4] += term * u
                sums[5] += term * (uv + u * v)
                sums[6] += term * (uv + 2 * v * uv + u * vv + u * v * v) / 2
                sums[7] += term * (uu + u * u) / 2
                sums[8] += term * (uuv + 2 * u * uv + v * uu + u * u * v) / 2
                sums[9] += term * (uu + 3 * u * uu + u**3) / 6
                count += step
        logarithms[row] = at_peak + math.log(sums[0] * stride)
        for power in range(10):
            expansions[power, row] = sums[power] / sums[0]
    return logarithms, expansions


@kernel
def skellam(gap: Vector, log_product: Vector) -> Matrix:
    """The logarithm of the sum over s of product**s / (s! (s + gap)!), as a cubic in log(product), of shape (4, n)."""
    cubics = np.full((4, len(gap)), np.nan)
    for row in range(len(gap)):
        product, more = math.exp(log_product[row]), gap[row]
        peak = np.floor(2 * product / (math.sqrt(more * more + 4 * product) + more + 1e-300))
        if not peak < _FURTHEST_PEAK**0.5:
            continue
        stride = max(np.floor(math.sqrt(peak * (peak + more) / (2 * peak + more + 1)) / 3), 1.0)
        at_peak = math.lgamma(peak + 1) + math.lgamma(peak + more + 1)
        total, first, second, third = 1.0, 0.0, 0.0, 0.0
        for step in (stride, -stride):
            count, term = peak + step, 1.0
            while count >= 0 and term > _NEGLIGIBLE:
                move, larger = count - peak, max(count, count - step)
                if stride == 1:
                    ratio = product / (larger * (larger + more))
                    term *= ratio if step > 0 else 1 / ratio
                else:
                    term = math.exp(
                        move * log_product[row] + at_peak - math.lgamma(count + 1) - math.lgamma(count + more + 1)
                    )
                total, first, second, third = (
                    total + term,
                    first + term * move,
                    second + term * move**2,
                    third + term * move**3,
                )
                count += step
        mean, square = first / total, second / total
        cubics[0, row] = peak * log_product[row] - at_peak + math.log(total * stride)
        cubics[1, row], cubics[2, row] = peak + mean, (square - mean**2) / 2
        cubics[3, row] = (third / total - 3 * mean * square + 2 * mean**3) / 6
    return cubics
