"""The internal coordinates, theta, in which a fit does not depend on units or origins.

Each equation's columns are made orthonormal over the weighted rows. The indices' coefficients are
linear in theta plus a centre, which pilot.pyx may set. The user's parameters are those
coefficients after each one's Transform.
"""

from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from nonnest._core cimport wide
from nonnest._core.dense cimport cholesky, dot, eliminate_row
from nonnest._core.layout cimport *
from nonnest._core.space cimport free_rows, require_rows
from nonnest._core.tails cimport may_have_outliers
from nonnest._core.transforms cimport bend_at, slope, slope_at, to_index, to_value

cdef const Kernels* kernels = active_kernels()

# A column is collinear when those before it leave less than this share of its size unexplained.
cdef double COLLINEAR = 1e-11


cdef int find_gram(
    const Data* data, int k, double total_weight, const double* shares, bint light, double* gram
) except -1 nogil:
    cdef Row weights
    cdef Py_ssize_t number, j
    cdef int start = data.starts[k], width = data.starts[k + 1] - start
    memset(gram, 0, triangle(width) * sizeof(double))
    if light:
        wide.find_spreads(data, k, gram)
    elif data.wide:
        wide.find_gram(data, k, shares, 1, gram)
    for number in range(0 if data.wide else count_tiles(data.n_rows)):
        if number == 0 or shares or data.weights:
            load_weights(data, shares, number, weights)
        kernels.add_gram(
            padded(rows_in_tile(data.n_rows, number)),
            data.columns + number * data.n_params + start, width, weights, gram,
        )
    for j in range(triangle(width)):
        gram[j] /= total_weight
    return 0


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


cdef inline bint is_dummy(const Data* data, int j) noexcept nogil:
    return is_sparse(data, j) and isfinite(data.wide.levels[j])


cdef double eliminate(
    const Data* data, int start, int j, bint light, double* gram, double* root
) noexcept nogil:
    """`eliminate_row`, as if each sparse column were at right angles to all the others.

    With `light` every column is taken to be, except to the first.
    """
    cdef double* row = root + triangle(j)
    cdef int i
    if j and (light or is_sparse(data, start + j)):
        memset(row, 0, j * sizeof(double))
        row[0] = gram[triangle(j)] * root[0] if light else 0
        return gram[triangle(j) + j] - row[0] * row[0]
    for i in range(j if data.wide else 0):
        if is_sparse(data, start + i):
            gram[triangle(j) + i] = 0
    return eliminate_row(j, gram, root)


cdef bint are_far_apart(
    const Data* data, int k, double total_weight, double* gram, double* root
) except -1 nogil:
    """Whether a sample of the rows shows that these scaled columns are nowhere near collinear."""
    cdef int width = data.starts[k + 1] - data.starts[k]
    cdef Py_ssize_t stride = data.n_rows // (30 * width) | 1
    memset(gram, 0, triangle(width) * sizeof(double))
    wide.find_gram(data, k, NULL, stride, gram)
    return cholesky(width, gram, -0.02 * total_weight / stride, root)


cdef void extend_factor(double* row, int j, const double* root) noexcept nogil:
    """Multiply row j of an equation's factor by the root of a further pass."""
    cdef double share
    cdef int i, k
    for k in range(j + 1):
        share, row[k] = row[k], row[k] / root[triangle(k) + k]
        for i in range(k if share else 0):
            row[i] += share * root[triangle(k) + i]


cdef int whiten_equation(
    Data* data, int k, double total_weight, const double* shares, unsigned char* collinear
) except -1 nogil:
    """Cholesky QR. Forming X'X loses half the digits, so it repeats while columns are close."""
    cdef int j, repeat, start = data.starts[k], width = data.starts[k + 1] - start
    cdef Py_ssize_t size = triangle(width)
    cdef Row* space = require_rows(count_tiles(2 * size))
    cdef double* gram = <double*> space
    cdef double* root = gram + size
    cdef double* row
    cdef double pivot, whole, first
    cdef bint close, heavy = False
    # Whitening many long columns costs as much as two Hessians, and centring them is often enough.
    cdef bint light = (
        width >= WIDE and <double> data.n_rows * width * width > 1e8
        and not (shares or data.wide.entries or data.form.n_responses)
    )
    try:
        for repeat in range(4 + light):
            find_gram(data, k, total_weight, shares, light, gram)
            close = False
            for j in range(width):
                pivot, whole = eliminate(data, start, j, light, gram, root), gram[triangle(j) + j]
                collinear[j] |= not 0 < whole < 1e200
                if repeat == 0 and not (heavy or shares or collinear[j]):
                    first = data.columns[start + j][0]
                    # Neither an intercept nor a dummy has outliers, and both take long to show it.
                    if fabs(whole - first * first) > 1e-9 * whole and not is_dummy(data, start + j):
                        heavy = may_have_outliers(data, start + j, sqrt(fabs(pivot)))
                close |= pivot < 1e-8 * whole and not collinear[j]
                root[triangle(j) + j] = 1 / sqrt(max(pivot, 1e-13 * whole)) if whole > 0 else 1
            if light:
                wide.centre_columns(data, k, root)
            elif data.wide:
                wide.divide_columns(data, k, root)
            else:
                divide_columns(data, start, width, root, gram)
            for j in range(width):
                row = data.factor + triangle(start + j) + start
                extend_factor(row, j, root)
                collinear[j] |= not row[j] * row[j] > COLLINEAR * COLLINEAR * dot(j, row, row)
            if light:
                light, close = False, close or not are_far_apart(data, k, total_weight, gram, root)
            if not close:
                break
        if data.wide and data.wide.entries:
            # Sparse columns were only scaled. Any that nearly explain others need whitening too.
            find_gram(data, k, total_weight, shares, False, gram)
            if not cholesky(width, gram, -1e-6, root):
                wide.describe(data, False)
                whiten_equation(data, k, total_weight, shares, collinear)
    finally:
        free_rows(space)
    return heavy


cdef int whiten(
    Data* data, double total_weight, const double* shares, unsigned char* collinear
) except -1 nogil:
    """Whiten the columns in place, and mark the collinear ones and any that are not finite.

    `shares` (n_indices, n_rows), unless NULL, multiply the rows' weights. Returns whether a column
    may have outliers.
    """
    cdef int j, k, heavy = False
    cdef bint may_be_sparse = wide.describe(data, True)
    memset(data.factor, 0, triangle(data.n_params) * sizeof(double))
    memset(collinear, 0, data.n_params)
    for j in range(data.n_params):
        data.factor[triangle(j) + j] = 1
    for k in range(data.form.n_indices):
        if data.starts[k] < data.starts[k + 1] and data.form.transforms[k] == IDENTITY:
            heavy |= whiten_equation(
                data, k, total_weight, shares + k * data.n_rows if shares else NULL,
                collinear + data.starts[k],
            )
    if may_be_sparse and data.wide.entries == NULL:
        wide.describe(data, True)
    return heavy


cdef inline double value_of(const Data* data, const double* params, int j) noexcept nogil:
    return params[j] - params[j - 1] if data.transforms[j] == INCREASING else params[j]


cdef double index_of(const Data* data, const double* params, int j) noexcept nogil:
    """The coefficient behind parameter j. It is not finite if that is outside its range."""
    return to_index(data.transforms[j], value_of(data, params, j))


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
                total /= slope_at(data.transforms[j], value_of(data, params, j))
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
            hessian[j * n + j] -= gradient[j] * bend_at(data.transforms[j], params[j])
        for j in range(n):
            pull_back(data, params, hessian + j * n, 1)
        for j in range(n):
            pull_back(data, params, hessian + j, n)
    pull_back(data, params, gradient, 1)
