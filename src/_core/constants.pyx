"""Where to start a family about which nothing is known: the best constant for each index."""

from libc.math cimport INFINITY, fabs, isfinite, isnan, log, sqrt
from libc.stdlib cimport qsort

from nonnest._core.layout cimport CORRELATION, Data
from nonnest._core.newton cimport Newton

cdef enum:
    SAMPLE = 127
    MOST_RESPONSES = 4
    MOST_CANDIDATES = 4 + 16 * MOST_RESPONSES


cdef int ascending(const void* a, const void* b) noexcept nogil:
    cdef double first = (<const double*> a)[0], second = (<const double*> b)[0]
    return (first > second) - (first < second)


cdef int add_summaries(const Data* data, const double* y, double* out) noexcept nogil:
    """The values that a location, scale, rate or threshold of y may have, and their logs."""
    cdef double[SAMPLE + 1] sample
    cdef double mean = 0, squares = 0, least = INFINITY, most = -INFINITY, change
    cdef Py_ssize_t i, count = 0, size = 0, stride = data.n_rows // SAMPLE + 1
    for i in range(data.n_rows):
        if isfinite(y[i]) and (data.weights == NULL or data.weights[i] > 0):
            if count == size * stride:
                sample[size], size = y[i], size + 1
            count, change = count + 1, y[i] - mean
            mean += change / count
            squares += change * (y[i] - mean)
            least, most = min(least, y[i]), max(most, y[i])
    if count == 0:
        return 0
    qsort(sample, size, sizeof(double), ascending)
    cdef double median = sample[size // 2], sd = sqrt(squares / count)
    cdef double spread = 0.74 * (sample[3 * size // 4] - sample[size // 4])
    cdef double[16] values = [
        log(mean), log(sd), -log(mean), -log(sd), 2 * log(sd), log(median), log(spread), mean,
        median, sd, spread, sd * sd, 1 / mean, 1 / sd, least - sd, most + sd,
    ]
    count = 0
    for i in range(16):
        if isfinite(values[i]):
            out[count], count = values[i], count + 1
    return count


cdef double value_at(Newton newton, const double* indices, int order) except? 1 nogil:
    """The log-likelihood when each index is moved by a constant."""
    cdef Data* data = &newton.likelihood.data
    cdef const double* own = data.constants
    cdef double[256] moved
    cdef int k
    for k in range(data.form.n_indices):
        moved[k] = own[k] + indices[k]
    data.constants = moved
    newton.evaluate(&newton.here, order)
    data.constants = own
    return newton.here.sums[0]


cdef bint is_sound(
    Newton newton, double* indices, int k, double earlier, double value
) except -1 nogil:
    """Whether a high value is not rounding error, nor a plateau that no climb could leave.

    Nor may it lie beyond a pole at zero, as a negative shape does, where a formula means nothing.
    """
    cdef double index = indices[k], margin = 1e-3 * newton.row_count()
    indices[k] = index * (1 + 1e-14)
    cdef bint sound = fabs(value_at(newton, indices, 2) - value) < margin + 1e-3 * fabs(value)
    indices[k] = 0.9 * index
    sound = sound and (index == 0 or fabs(value_at(newton, indices, 0) - value) > margin)
    indices[k] = 0
    sound = sound and (index * earlier >= 0 or value_at(newton, indices, 0) > -INFINITY)
    indices[k] = index
    return sound


cdef int search_constants(Newton newton, const double* declared, double* found) except -1 nogil:
    """Fill `found` with a constant for each index. Those `declared` as NaN are searched for."""
    cdef const Data* data = &newton.likelihood.data
    cdef double[MOST_CANDIDATES] candidates
    cdef bint[256] is_open
    cdef int k, c, attempt, size = data.form.n_indices, count = 4
    cdef unsigned int state = 1
    candidates[0], candidates[1], candidates[2], candidates[3] = 0, 1, 0.5, -1
    for k in range(min(data.form.n_responses, <int> MOST_RESPONSES)):
        count += add_summaries(data, data.responses + k * data.response_stride, candidates + count)
    for k in range(size):
        found[k] = 0 if isnan(declared[k]) or data.starts[k] == data.starts[k + 1] else declared[k]
        is_open[k] = isnan(declared[k]) and data.starts[k] < data.starts[k + 1]
        is_open[k] &= data.form.transforms[k] != CORRELATION

    # Several indices may have to leave zero at once: try equal values, and then mixtures.
    cdef double value, kept, best = value_at(newton, found, 2)
    for attempt in range(1, 1000):
        if best > -INFINITY:
            break
        for k in range(size):
            state = 1664525 * state + 1013904223
            if is_open[k]:
                found[k] = candidates[attempt if attempt < count else (state >> 16) % count]
        best = value_at(newton, found, 2)
    if best == -INFINITY:
        for k in range(size):
            found[k] *= not is_open[k]
        return 0

    cdef bint moved = data.form.n_responses > 0
    cdef double least_gain = 0.05 * newton.row_count()
    while moved:
        moved = False
        for k in range(size):
            for c in range(count if is_open[k] else 0):
                kept, found[k] = found[k], candidates[c]
                value = value_at(newton, found, 0)
                if value > best + least_gain and is_sound(newton, found, k, kept, value):
                    best, moved = value, True
                else:
                    found[k] = kept
    return 0
