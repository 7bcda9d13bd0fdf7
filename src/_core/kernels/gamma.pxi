# log Gamma and its derivatives, digamma and trigamma, by Stirling's series.

cdef enum:
    SHIFT = 10  # From here on, seven terms of the series reach a double's precision.


cdef inline void stirling_series(double x, double* terms) noexcept nogil:
    """log Gamma(x) less Stirling's formula, and two derivatives. The constants are Bernoulli's."""
    cdef double[7] numbers = [7 / 6., -691 / 2730., 5 / 66., -1 / 30., 1 / 42., -1 / 30., 1 / 6.]
    cdef double inverse = 1 / x, value = 0, slope = 0, curvature = 0
    cdef double square = inverse * inverse
    cdef int j
    for j in range(7):
        value = value * square + numbers[j] / ((14 - 2 * j) * (13 - 2 * j))
        slope = slope * square - numbers[j] / (14 - 2 * j)
        curvature = curvature * square + numbers[j]
    terms[0], terms[1], terms[2] = value * inverse, slope * square, curvature * square * inverse


cdef inline void stirling_formula(double x, double* terms) noexcept nogil:
    cdef double logged = any_log(x), inverse = 1 / x
    terms[0] = (x - 0.5) * (logged - 1) + 0.4189385332046728  # (log(2 pi) - 1) / 2
    terms[1] = logged - 0.5 * inverse
    terms[2] = inverse * (1 + 0.5 * inverse)


cdef void positive_log_gamma(int n, const double* x, Row* out) noexcept nogil:
    """Below SHIFT, Gamma(x) = Gamma(x + SHIFT) / (x (x + 1) ... (x + SHIFT - 1))."""
    cdef Row shifted
    cdef double[3] series, formula
    cdef double product, slope, curvature, factor
    cdef Py_ssize_t i, j
    for i in range(n):
        product, slope, curvature = 1, 0, 0
        for j in range(SHIFT):
            factor = x[i] + j
            curvature = curvature * factor + 2 * slope
            slope = slope * factor + product
            product *= factor
        factor = 1 / product
        shifted[i] = x[i] + SHIFT if x[i] < SHIFT else x[i]
        out[0][i] = product if x[i] < SHIFT else 1
        out[1][i] = slope * factor if x[i] < SHIFT else 0
        out[2][i] = curvature * factor if x[i] < SHIFT else 0
    for i in range(n):
        stirling_series(shifted[i], series)
        out[0][i] = series[0] - any_log(out[0][i])
        out[2][i] = series[2] + (out[1][i] * out[1][i] - out[2][i])
        out[1][i] = series[1] - out[1][i]
    for i in range(n):
        stirling_formula(shifted[i], formula)
        out[0][i] += formula[0]
        out[1][i] += formula[1]
        out[2][i] += formula[2]


cdef void log_gamma(int n, const double* x, Row* out) noexcept nogil:
    """log |Gamma(x)|. Below zero, Gamma(x) Gamma(1 - x) = pi / sin(pi x)."""
    cdef Row mirrored
    cdef double angle, sine
    cdef Py_ssize_t i
    if not any_negative(n, x):
        positive_log_gamma(n, x, out)
        return
    for i in range(n):
        mirrored[i] = 1 - x[i] if x[i] < 0 else x[i]
    positive_log_gamma(n, mirrored, out)
    for i in range(n):  # scalar: likelihoods seldom go there
        if x[i] < 0:
            angle = M_PI * (x[i] - ceil(x[i] - 0.5))
            sine = sin(angle)
            out[0][i] = log(M_PI / fabs(sine)) - out[0][i]
            out[1][i] -= M_PI * cos(angle) / sine
            out[2][i] = (M_PI / sine) * (M_PI / sine) - out[2][i]


cdef void stirling_error(int n, const double* x, Row* out) noexcept nogil:
    cdef double[3] terms
    cdef Py_ssize_t i
    positive_log_gamma(n, x, out)
    for i in range(n):
        stirling_formula(x[i], terms)
        out[0][i] -= terms[0]
        out[1][i] -= terms[1]
        out[2][i] -= terms[2]
    for i in range(n):
        stirling_series(x[i], terms)
        out[0][i] = out[0][i] if x[i] < SHIFT else terms[0]
        out[1][i] = out[1][i] if x[i] < SHIFT else terms[1]
        out[2][i] = out[2][i] if x[i] < SHIFT else terms[2]
