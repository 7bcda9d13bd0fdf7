"""Sums over a tile's rows: all of a gradient, a Hessian or a Gram matrix.

A running total vectorises only if the compiler may reorder additions, which would break the
kernels' exp and log. So only this module and reductions.pyx are compiled that way, once for each
instruction set, and this one in both precisions.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer

from nonnest._core.layout cimport Data, Kernels, Row, Tile, triangle
from nonnest._core.precision cimport real

cdef enum:
    STRIP = 8  # Neighbouring columns summed at once, which share the other two factors.
    QUEUE = 4  # Unrelated sums done at once, so that none waits for its own last addition.

cdef struct Product:
    const real* a
    const real* b
    const real* c
    double* total

cdef struct Queue:
    int n, length
    Product[QUEUE] products


cdef inline void add_strip(
    int n, const real* a, const real* b, Row* c, int width, double* out
) noexcept nogil:
    cdef real[STRIP] totals = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef real shared
    cdef Py_ssize_t i, j
    for i in range(n):
        shared = a[i] * b[i]
        for j in range(width):
            totals[j] += shared * c[j][i]
    for j in range(width):
        out[j] += totals[j]


cdef inline void add_queued(int n, const Product* products, int length) noexcept nogil:
    cdef real[QUEUE] totals = [0, 0, 0, 0]
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(length):
            totals[j] += products[j].a[i] * products[j].b[i] * products[j].c[i]
    for j in range(length):
        products[j].total[0] += totals[j]


cdef void flush(Queue* queue) noexcept nogil:
    # A constant length lets the compiler keep the totals in registers.
    if queue.length == 4:
        add_queued(queue.n, queue.products, 4)
    elif queue.length == 3:
        add_queued(queue.n, queue.products, 3)
    elif queue.length == 2:
        add_queued(queue.n, queue.products, 2)
    elif queue.length == 1:
        add_queued(queue.n, queue.products, 1)
    queue.length = 0


cdef void add_products(
    Queue* queue, const real* a, const real* b, Row* columns, int width, double* totals
) noexcept nogil:
    """Add the sum of a * b * column to each column's total, by the next flush at the latest."""
    cdef int j, done = 0
    while done + STRIP <= width:
        add_strip(queue.n, a, b, columns + done, STRIP, totals + done)
        done += STRIP
    if done + 4 <= width:
        add_strip(queue.n, a, b, columns + done, 4, totals + done)
        done += 4
    if done + 3 == width:
        add_strip(queue.n, a, b, columns + done, 3, totals + done)
        done += 3
    for j in range(done, width):
        queue.products[queue.length] = Product(a, b, &columns[j][0], totals + j)
        queue.length += 1
        if queue.length == QUEUE:
            flush(queue)


cdef void add_corner(
    int n, const real* weights, Row* columns, int start, double* totals
) noexcept nogil:
    """The lower triangle of X'WX in three columns, each of which is read only once."""
    cdef real[6] sums = [0, 0, 0, 0, 0, 0]
    cdef real x, y, z
    cdef Py_ssize_t i, j, k
    columns += start
    for i in range(n):
        x, y, z = columns[0][i], columns[1][i], columns[2][i]
        sums[0] += weights[i] * x * x
        sums[1] += weights[i] * x * y
        sums[2] += weights[i] * y * y
        sums[3] += weights[i] * z * x
        sums[4] += weights[i] * z * y
        sums[5] += weights[i] * z * z
    for j in range(3):
        for k in range(j + 1):
            totals[triangle(start + j) + start + k] += sums[triangle(j) + k]


cdef inline void add_block(
    Queue* queue, Row* columns, const real* weights, const int* rows, const int* span,
    double* totals,
) noexcept nogil:
    """Add to the lower triangle of X'WX, in the rows and columns between each pair of bounds."""
    cdef int j, top = rows[0], left = span[0]
    if top == left and top + 3 <= min(rows[1], span[1]):
        add_corner(queue.n, weights, columns, top, totals)
        top += 3
    for j in range(top, rows[1]):
        add_products(
            queue, weights, columns[j], columns + left, min(span[1], j + 1) - left,
            totals + triangle(j) + left,
        )


cdef void add_gram(
    int n, Row* columns, int width, const real* weights, double* totals
) noexcept nogil:
    cdef int[2] span = [0, width]
    cdef Queue queue
    queue.n, queue.length = n, 0
    add_block(&queue, columns, weights, span, span, totals)
    flush(&queue)


cdef void add_tile(
    const Data* data, Row* columns, const Tile* tile, const real* ones, double* totals
) noexcept nogil:
    """The chain rule, from derivatives in the indices to derivatives in theta."""
    cdef const int* starts = data.starts
    cdef int a, b
    cdef Queue queue
    queue.n, queue.length = tile.n, 0
    add_products(&queue, ones, ones, <Row*> tile.value, 1, totals)
    for a in range(data.form.n_indices if tile.order >= 1 else 0):
        add_products(
            &queue, tile.first[a], ones, columns + starts[a], starts[a + 1] - starts[a],
            totals + 1 + starts[a],
        )
        for b in range(a + 1 if tile.order == 2 else 0):
            add_block(
                &queue, columns, tile.second[triangle(a) + b], starts + a, starts + b,
                totals + 1 + data.n_params,
            )
    flush(&queue)


def complete(kernels):
    """Enter these functions in the kernels' table."""
    cdef Kernels* table = <Kernels*> PyCapsule_GetPointer(kernels, NULL)
    table.add_gram, table.add_tile = add_gram, add_tile
