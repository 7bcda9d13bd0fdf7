"""The internal coordinates, theta, in which a fit does not depend on units or origins.

Each equation's columns are made orthonormal over the weighted rows. The indices' coefficients are
linear in theta plus a centre, which pilot.pyx may set. The user's parameters are those
coefficients after each one's Transform.
"""

from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from nonnest._core.dense cimport dot, eliminate_row
from nonnest._core.layout cimport *
from nonnest._core.space cimport free_rows, require_rows
from nonnest._core.tails cimport may_have_outliers
from nonnest._core.transforms cimport bend, slope, to_index, to_value

cdef const Kernels* kernels = active_kernels()

# A column is collinear when those before it leave less than this share of its size unexplained.
cdef double COLLINEAR = 1e-11


cdef void find_gram(
    const Data* data, int start, int width, double total_weight, const double* shares, double* gram
) noexcept nogil:
    cdef Row weights
    cdef double one = 1
    cdef Py_ssize_t number, j
    cdef int n
    memset(gram, 0, triangle(width) * sizeof(double))
    for number in range(count_tiles(data.n_rows)):
        n = rows_in_tile(data.n_rows, number)
        if data.weights:
            copy_padded(<const char*> (data.weights + number * TILE), sizeof(double), n, weights)
        elif number == 0 or shares:
            copy_padded(<const char*> &one, 0, n, weights)
        for j in range(n if shares else 0):
            weights[j] *= shares[number * TILE + j]
        kernels.add_gram(
            padded(n), data.columns + number * data.n_params + start, width, weights, gram
        )
    for j in range(triangle(width)):
        gram[j] /= total_weight


cdef void divide_columns(
    Data* data, int start, int width, const double* root, double* recipes
) noexcept nogil:
    """Replace the columns X with the Z for which X = Z root'."""
    cdef Row whitened
    cdef Row* columns
    cdef Py_ssize_t number
    cdef int i, j, n
    for j in range(width):
        recipes[triangle(j) + j] = root[triangle(j) + j]
        for i in range(j):
            recipes[triangle(j) + i] = -root[triangle(j) + i] * recipes[triangle(j) + j]
    for number in range(count_tiles(data.n_rows)):
        columns = data.columns + number * data.n_params + start
        n = padded(rows_in_tile(data.n_rows, number))
        for j in range(width):
            kernels.combine(n, columns, j + 1, recipes + triangle(j), 0, whitened)
            memcpy(columns[j], whitened, n * sizeof(double))


cdef int whiten_equation(
    Data* data, int start, int width, double total_weight, const double* shares,
    unsigned char* collinear,
) except -1 nogil:
    """Cholesky QR. Forming X'X loses half the digits, so it repeats while columns are close."""
    cdef Py_ssize_t size = triangle(width)
    cdef Row* space = require_rows(count_tiles(2 * size))
    cdef double* gram = <double*> space
    cdef double* root = gram + size
    cdef double* row
    cdef double pivot, whole, total, first
    cdef int i, j, k, repeat
    cdef bint close = True, heavy = False
    for repeat in range(4):
        find_gram(data, start, width, total_weight, shares, gram)
        close = False
        for j in range(width):
            pivot, whole = eliminate_row(j, gram, root), gram[triangle(j) + j]
            collinear[j] |= not 0 < whole < 1e200
            if repeat == 0 and not (heavy or shares or collinear[j]):
                first = data.columns[start + j][0]
                if fabs(whole - first * first) > 1e-9 * whole:  # An intercept has none.
                    heavy = may_have_outliers(data, start + j, sqrt(fabs(pivot)))
            close |= pivot < 1e-8 * whole and not collinear[j]
            root[triangle(j) + j] = 1 / sqrt(max(pivot, 1e-13 * whole)) if whole > 0 else 1
        divide_columns(data, start, width, root, gram)
        for j in range(width):
            row = data.factor + triangle(start + j) + start
            for i in range(j + 1):
                total = row[i] / root[triangle(i) + i]
                for k in range(i + 1, j + 1):
                    total += row[k] * root[triangle(k) + i]
                row[i] = total
            collinear[j] |= not row[j] * row[j] > COLLINEAR * COLLINEAR * dot(j, row, row)
        if not close:
            break
    free_rows(space)
    return heavy


cdef int whiten(
    Data* data, double total_weight, const double* shares, unsigned char* collinear
) except -1 nogil:
    """Whiten the columns in place, and mark the collinear ones and any that are not finite.

    `shares` (n_indices, n_rows), unless NULL, multiply the rows' weights. Returns whether a column
    may have outliers.
    """
    cdef int j, k, start, width, heavy = False
    memset(data.factor, 0, triangle(data.n_params) * sizeof(double))
    memset(collinear, 0, data.n_params)
    for j in range(data.n_params):
        data.factor[triangle(j) + j] = 1
    for k in range(data.form.n_indices):
        start = data.starts[k]
        width = data.starts[k + 1] - start
        if width and data.form.transforms[k] == IDENTITY:
            heavy |= whiten_equation(
                data, start, width, total_weight, shares + k * data.n_rows if shares else NULL,
                collinear + start,
            )
    return heavy


cdef double index_of(const Data* data, const double* params, int j) noexcept nogil:
    """The coefficient behind parameter j. It is not finite if that is outside its range."""
    cdef Transform transform = data.transforms[j]
    return to_index(transform, params[j] - params[j - 1] if transform == INCREASING else params[j])


cdef void from_coefficients(const Data* data, const double* given, double* theta) noexcept nogil:
    """The two vectors may be the same one."""
    cdef double coefficient
    cdef int i, j, k
    for k in range(data.form.n_indices):
        for j in range(data.starts[k], data.starts[k + 1]):
            coefficient, theta[j] = given[j], 0
            for i in range(data.starts[k], j + 1):
                theta[i] += data.factor[triangle(j) + i] * coefficient
    for j in range(data.n_params if data.centre else 0):
        theta[j] -= data.centre[j]


cdef bint to_theta(const Data* data, const double* params, double* theta) noexcept nogil:
    """Returns whether the parameters lie inside their ranges."""
    cdef bint inside = True
    cdef int j
    for j in range(data.n_params):
        theta[j] = index_of(data, params, j)
        inside &= isfinite(theta[j]) != 0
    from_coefficients(data, theta, theta)
    return inside


cdef void to_coefficients(const Data* data, const double* theta, double* out) noexcept nogil:
    cdef int i, j
    for j in range(data.n_params):
        out[j] = theta[j] + data.centre[j] if data.centre else theta[j]
    for j in range(data.n_params - 1, -1, -1):
        out[j] /= data.factor[triangle(j) + j]
        for i in range(j):
            out[i] -= data.factor[triangle(j) + i] * out[j]


cdef void to_params(const Data* data, const double* theta, double* params) noexcept nogil:
    cdef int j
    to_coefficients(data, theta, params)
    for j in range(data.n_params):
        params[j] = to_value(data.transforms[j], params[j])
        if data.transforms[j] == INCREASING:
            params[j] += params[j - 1]


cdef void coefficient_row(const Data* data, int j, double* row) noexcept nogil:
    """The derivatives of coefficient j in theta."""
    cdef int i
    memset(row, 0, data.n_params * sizeof(double))
    row[j] = 1 / data.factor[triangle(j) + j]
    for i in range(j + 1, data.n_params):
        row[i] = -dot(i - j, data.factor + triangle(i) + j, row + j) / data.factor[triangle(i) + i]


cdef int jacobian_row(const Data* data, const double* theta, int j, double* row) noexcept nogil:
    """The derivatives of parameter j in theta. Returns the position of the first that is not 0."""
    cdef int i, first = j
    while data.transforms[first] == INCREASING:
        first -= 1
    coefficient_row(data, first, row)
    for i in range(first, j + 1):
        if data.transforms[i] != IDENTITY:
            row[i] = slope(data.transforms[i], theta[i] + (data.centre[i] if data.centre else 0))
    return first


cdef void pull_back(
    const Data* data, const double* params, double* x, Py_ssize_t stride
) noexcept nogil:
    """Multiply a vector, in place, by the transpose of d theta / d params."""
    cdef double total
    cdef int i, j, k
    for k in range(data.form.n_indices):
        for j in range(data.starts[k + 1] - 1, data.starts[k] - 1, -1):
            total = 0
            for i in range(data.starts[k], j + 1):
                total += data.factor[triangle(j) + i] * x[i * stride]
            if data.transforms[j] != IDENTITY:
                total /= slope(data.transforms[j], index_of(data, params, j))
            if data.transforms[j] == INCREASING:
                x[(j - 1) * stride] -= total
            x[j * stride] = total


cdef void to_user_derivatives(
    const Data* data, const double* params, double* gradient, double* hessian
) noexcept nogil:
    """Carry a gradient, and a full Hessian unless it is NULL, from theta to params."""
    cdef Py_ssize_t j, n = data.n_params
    if hessian:
        for j in range(n):
            hessian[j * n + j] -= gradient[j] * bend(data.transforms[j], index_of(data, params, j))
        for j in range(n):
            pull_back(data, params, hessian + j * n, 1)
        for j in range(n):
            pull_back(data, params, hessian + j, n)
    pull_back(data, params, gradient, 1)
