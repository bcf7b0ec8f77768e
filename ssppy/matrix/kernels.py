"""Compiled loops over columns of doubles, given by their `addresses`, each less its `shift`.

They work on four columns at a time, so that a value is loaded once for several products. `NumericColumns` pads
`addresses`, `shift` and the other arrays by column to a multiple of four, and keeps the columns alive.
"""

from typing import Any

import numpy as np
from numba import carray

from ssppy.compiled import add_four, doubles_at, kernel, less, prefetch

TILE = 512  # rows; a tile of 20 columns stays near the core's first cache


@kernel
def four_columns(addresses: Any, j: int, start: int, n: int) -> Any:
    return (
        carray(doubles_at(addresses[j] + 8 * start), n),
        carray(doubles_at(addresses[j + 1] + 8 * start), n),
        carray(doubles_at(addresses[j + 2] + 8 * start), n),
        carray(doubles_at(addresses[j + 3] + 8 * start), n),
    )


@kernel
def add_products(addresses: Any, shift: Any, coef: Any, n_plain: int, out: Any) -> None:
    """out[k, i] += sum over j of coef[k, j] times x[j, i], or from k = `n_plain` on times its square."""
    for start in range(0, out.shape[1], 4 * TILE):
        n = min(4 * TILE, out.shape[1] - start)
        for j in range(0, len(addresses), 4):
            a, b, c, d = four_columns(addresses, j, start, n)
            sa, sb, sc, sd = _entries(shift, j)
            for k in range(len(out)):
                total, (ca, cb, cc, cd) = out[k, start : start + n], _entries(coef[k], j)
                if k >= n_plain:
                    for i in range(n):
                        e, f, g, h = less(a[i], sa), less(b[i], sb), less(c[i], sc), less(d[i], sd)
                        total[i] += e * e * ca + f * f * cb + g * g * cc + h * h * cd
                else:
                    for i in range(n):
                        total[i] += (
                            less(a[i], sa) * ca + less(b[i], sb) * cb + less(c[i], sc) * cc + less(d[i], sd) * cd
                        )


@kernel
def add_sums(addresses: Any, shift: Any, values: Any, out: Any) -> None:
    """out[k, j] += sum over i of values[k, i] x[j, i]."""
    for start in range(0, values.shape[1], 4 * TILE):
        n = min(4 * TILE, values.shape[1] - start)
        for j in range(0, len(addresses), 4):
            a, b, c, d = four_columns(addresses, j, start, n)
            sa, sb, sc, sd = _entries(shift, j)
            for k in range(len(out)):
                v, ta, tb, tc, td = values[k, start : start + n], 0.0, 0.0, 0.0, 0.0
                for i in range(n):
                    ta += less(a[i], sa) * v[i]
                    tb += less(b[i], sb) * v[i]
                    tc += less(c[i], sc) * v[i]
                    td += less(d[i], sd) * v[i]
                for r, total in enumerate((ta, tb, tc, td)):
                    out[k, j + r] += total


@kernel
def sum_powers(addresses: Any, shift: Any, weights: Any, is_fourth: bool, out: Any) -> None:
    """out[j] = sum of w x[j]², or of w x[j]⁴."""
    for j in range(len(out)):
        column, by, total = carray(doubles_at(addresses[j]), len(weights)), shift[j], 0.0
        for i in range(len(weights)):
            square = less(column[i], by) ** 2
            total += weights[i] * square * (square if is_fourth else 1.0)
        out[j] = total


@kernel
def _load(addresses: Any, shift: Any, start: int, n: int, tile: Any) -> None:
    for j in range(len(addresses)):
        column, by, out = carray(doubles_at(addresses[j] + 8 * start), n), shift[j], tile[j]
        for i in range(n):
            out[i] = column[i] - by


@kernel
def _load_and_sum(addresses: Any, shift: Any, start: int, w: Any, v: Any, tile: Any, sums: Any, largest: Any) -> None:
    for j in range(len(addresses)):
        column, by, out = carray(doubles_at(addresses[j] + 8 * start), len(w)), shift[j], tile[j]
        with_w, with_v, cubes, top = 0.0, 0.0, 0.0, largest[j]
        for i in range(len(w)):
            x = less(column[i], by)
            out[i], weighted = x, x * w[i]
            with_w, with_v, cubes = with_w + weighted, with_v + x * v[i], cubes + abs(weighted) * (x * x)
            top = max(top, _bits(abs(x)))
        sums[0, j] += with_v
        sums[1, j] += cubes
        sums[2, j] += with_w
        largest[j] = top


@kernel
def add_moments(addresses: Any, shift: Any, weights: Any, values: Any, tile: Any, out: Any, largest: Any) -> None:
    """One reading for: out[3 + j, k] += sum of w x[j] x[k] for k >= j; out[:3, j] += sums of `values` x, of |w x³|
    and of w x; and `largest` as in `find_largest`.

    `tile` has five spare rows, and its type is the precision of the cross products within a tile.
    """
    p, zero, w, gram = len(addresses), tile.dtype.type(0), tile[-1], out[3:]
    step = tile.shape[1] // TILE * TILE
    for start in range(0, len(weights), step):
        n = min(step, len(weights) - start)
        own = weights[start : start + n]
        _load_and_sum(addresses, shift, start, own, values[start : start + n], tile, out, largest)
        for i in range(n):
            w[i] = own[i]
        for j in range(0, p, 4):
            for r in range(4):
                x, weighted = tile[j + r], tile[p + r]
                for i in range(n):
                    weighted[i] = x[i] * w[i]
            ya, yb, yc, yd = tile[p], tile[p + 1], tile[p + 2], tile[p + 3]
            for k in range(j, p, 4):
                x0, x1, x2, x3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = zero
                for i in range(n):
                    a, b, c, d, e, f, g, h = ya[i], yb[i], yc[i], yd[i], x0[i], x1[i], x2[i], x3[i]
                    a0, a1, a2, a3 = a0 + a * e, a1 + a * f, a2 + a * g, a3 + a * h
                    b0, b1, b2, b3 = b0 + b * e, b1 + b * f, b2 + b * g, b3 + b * h
                    c0, c1, c2, c3 = c0 + c * e, c1 + c * f, c2 + c * g, c3 + c * h
                    d0, d1, d2, d3 = d0 + d * e, d1 + d * f, d2 + d * g, d3 + d * h
                for at, total in enumerate((a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)):
                    gram[j + at // 4, k + at % 4] += total


@kernel
def add_forms(addresses: Any, shift: Any, upper: Any, linear: Any, tile: Any, out: Any) -> None:
    """out[i] += x' `upper` x + `linear` @ x, for each row's x and an upper triangular matrix."""
    for start in range(0, len(out), TILE):
        n = min(TILE, len(out) - start)
        total = out[start : start + n]
        _load(addresses, shift, start, n, tile)
        for j in range(0, len(addresses), 4):
            ya, yb, yc, yd = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
            for k in range(j, len(addresses), 4):
                x0, x1, x2, x3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
                (a0, a1, a2, a3), (b0, b1, b2, b3) = _entries(upper[j], k), _entries(upper[j + 1], k)
                (c0, c1, c2, c3), (d0, d1, d2, d3) = _entries(upper[j + 2], k), _entries(upper[j + 3], k)
                la, lb, lc, ld = _entries(linear, j) if k == j else (0.0, 0.0, 0.0, 0.0)
                for i in range(n):
                    e, f, g, h = x0[i], x1[i], x2[i], x3[i]
                    total[i] += (
                        ya[i] * (la + a0 * e + a1 * f + a2 * g + a3 * h)
                        + yb[i] * (lb + b0 * e + b1 * f + b2 * g + b3 * h)
                        + yc[i] * (lc + c0 * e + c1 * f + c2 * g + c3 * h)
                        + yd[i] * (ld + d0 * e + d1 * f + d2 * g + d3 * h)
                    )


@kernel
def _entries(values: Any, j: int) -> Any:
    return values[j], values[j + 1], values[j + 2], values[j + 3]


@kernel
def add_cell_sums(addresses: Any, shift: Any, cells: Any, weights: Any, out: Any) -> None:
    """out[cell, j] += the sum of w x[j] over the cell's rows, and out[cell, -1] += that of w."""
    # The rows of `out` that a tile meets stay in cache for all columns. Those of the next tile are fetched meanwhile.
    base, stride = out.ctypes.data, out.strides[0]
    step = 2 * TILE if out.size > 1 << 16 else 1 << 16
    for start in range(0, len(cells), step):
        n = min(step, len(cells) - start)
        these, w, ahead = cells[start : start + n], weights[start : start + n], cells[start + n : start + 2 * n]
        n_ahead = len(ahead) if out.size > 1 << 19 else 0
        for j in range(0, len(addresses), 4):
            a, b, c, d = four_columns(addresses, j, start, n)
            sa, sb, sc, sd = _entries(shift, j)
            fetched = base + (stride - 8) * j // max(len(addresses) - 4, 1)  # from a row's first entry to its last
            for i in range(n):
                if i < n_ahead:
                    prefetch(fetched + ahead[i] * stride)
                values = less(a[i], sa), less(b[i], sb), less(c[i], sc), less(d[i], sd)
                add_four(base + 8 * j + these[i] * stride, values, w[i])
        for i in range(n):
            out[np.uintp(these[i]), -1] += w[i]


@kernel
def add_cell_products(addresses: Any, shift: Any, cells: Any, table: Any, out: Any) -> None:
    """out[i] += the sum over j of table[cells[i], j] x[j, i]."""
    for start in range(0, len(out), 4 * TILE):
        these, total = cells[start : start + 4 * TILE], out[start : start + 4 * TILE]
        for j in range(0, len(addresses), 4):
            a, b, c, d = four_columns(addresses, j, start, len(total))
            sa, sb, sc, sd = _entries(shift, j)
            for i in range(len(total)):
                ca, cb, cc, cd = _entries(table[np.uintp(these[i])], j)
                total[i] += less(a[i], sa) * ca + less(b[i], sb) * cb + less(c[i], sc) * cc + less(d[i], sd) * cd


@kernel
def add_pair_sums(first: Any, second: Any, weights: Any, out: Any) -> None:
    """out[first[i], second[i]] += weights[i]."""
    for i in range(len(weights)):
        out[np.uintp(first[i]), np.uintp(second[i])] += weights[i]


@kernel
def add_rows(cells: Any, rows: Any, out: Any) -> None:
    """out[cells[i]] += rows[i]."""
    for i in range(len(cells)):
        for j in range(out.shape[1]):
            out[np.uintp(cells[i]), j] += rows[i, j]


@kernel
def _bits(size: float) -> int:
    """The bits of positive numbers order as the numbers do, and integers' maxima vectorise."""
    return int(np.float64(size).view(np.int64))


@kernel
def find_largest(addresses: Any, shift: Any, n: int, out: Any) -> None:
    """out[j] = the bits of the largest |x[j]|."""
    for j in range(len(addresses)):
        column, by, top = carray(doubles_at(addresses[j]), n), shift[j], 0
        for i in range(n):
            top = max(top, _bits(abs(less(column[i], by))))
        out[j] = top


@kernel
def add_looked_up(cells: Any, table: Any, out: Any) -> None:
    """out[i] += table[cells[i]]."""
    for i in range(len(out)):
        out[i] += table[np.uintp(cells[i])]


@kernel
def add_by_cell(cells: Any, values: Any, out: Any) -> None:
    """NumPy's bincount, without its search for the largest cell."""
    for i in range(min(len(cells), len(values))):
        out[np.uintp(cells[i])] += values[i]
