# log Gamma and its derivatives, digamma and trigamma, by Stirling's series.

cdef enum:
    SHIFT = 10  # From here on, seven terms of the series reach a double's precision.


cdef inline void stirling_series(real x, real* terms) noexcept nogil:
    """log Gamma(x) less Stirling's formula, and two derivatives. The constants are Bernoulli's."""
    cdef real[7] numbers = [7 / 6., -691 / 2730., 5 / 66., -1 / 30., 1 / 42., -1 / 30., 1 / 6.]
    cdef real inverse = 1 / x, value = 0, slope = 0, curvature = 0
    cdef real square = inverse * inverse
    cdef int j
    for j in range(7):
        value = value * square + numbers[j] / ((14 - 2 * j) * (13 - 2 * j))
        slope = slope * square - numbers[j] / (14 - 2 * j)
        curvature = curvature * square + numbers[j]
    terms[0], terms[1], terms[2] = value * inverse, slope * square, curvature * square * inverse


cdef inline void stirling_formula(real x, real* terms) noexcept nogil:
    cdef real logged = any_log(x), inverse = 1 / x
    terms[0] = (x - 0.5) * (logged - 1) + 0.4189385332046728  # (log(2 pi) - 1) / 2
    terms[1] = logged - 0.5 * inverse
    terms[2] = inverse * (1 + 0.5 * inverse)


cdef inline void rising_product(real x, real* terms) noexcept nogil:
    """x (x + 1) ... (x + SHIFT - 1), and two derivatives of its logarithm."""
    # Factors pair off from the two ends: (x + j) (x + SHIFT - 1 - j) = u + j (SHIFT - 1 - j).
    cdef real u = x * (x + (SHIFT - 1)), rate = 2 * x + (SHIFT - 1), factor
    cdef real product = u, slope = 1, curvature = 0
    cdef int j
    for j in range(1, SHIFT // 2):
        factor = u + j * (SHIFT - 1 - j)
        curvature = curvature * factor + 2 * slope
        slope = slope * factor + product
        product *= factor
    factor = 1 / product
    slope *= factor
    terms[0], terms[1] = product, slope * rate
    terms[2] = (curvature * factor - slope * slope) * rate * rate + 2 * slope


cdef void positive_log_gamma(int n, const real* x, Row* out) noexcept nogil:
    """Below SHIFT, Gamma(x) is Gamma(x + SHIFT) over the rising product."""
    cdef real[3] series, formula, rising
    cdef real shifted
    cdef Py_ssize_t i
    for i in range(n):
        rising_product(x[i], rising)
        out[0][i] = any_log(rising[0] if x[i] < SHIFT else 1)
        out[1][i] = rising[1] if x[i] < SHIFT else 0
        out[2][i] = rising[2] if x[i] < SHIFT else 0
    for i in range(n):
        shifted = x[i] + SHIFT if x[i] < SHIFT else x[i]
        stirling_series(shifted, series)
        stirling_formula(shifted, formula)
        out[0][i] = (formula[0] - out[0][i]) + series[0]
        out[1][i] = (formula[1] - out[1][i]) + series[1]
        out[2][i] = (formula[2] - out[2][i]) + series[2]


cdef void log_gamma(int n, const real* x, Row* out) noexcept nogil:
    """log |Gamma(x)|. Below zero, Gamma(x) Gamma(1 - x) = pi / sin(pi x)."""
    cdef Row mirrored
    cdef real angle, sine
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


cdef void stirling_error(int n, const real* x, Row* out) noexcept nogil:
    """Below SHIFT, the series at x + SHIFT misses the rising product and the formula's growth."""
    cdef real[3] terms
    cdef real shifted, inverse, near, growth, power
    cdef Py_ssize_t i
    for i in range(n):
        rising_product(x[i], terms)
        shifted = x[i] + SHIFT
        power = (shifted * shifted) * (shifted * shifted) * shifted
        out[0][i] = vector_log(power * power / terms[0]) - SHIFT
        out[1][i], out[2][i] = terms[1], terms[2]
    for i in range(n):
        shifted = x[i] + SHIFT
        near = 1 / (x[i] * shifted)
        inverse, near = near * x[i], near * shifted
        growth = vector_log(shifted * near)
        out[0][i] += (x[i] - 0.5) * growth
        out[1][i] = growth + 0.5 * (near - inverse) - out[1][i]
        out[2][i] = (inverse - near) * (1 + 0.5 * (inverse + near)) - out[2][i]
    for i in range(n):
        stirling_series(x[i] + SHIFT if x[i] < SHIFT else x[i], terms)
        out[0][i] = terms[0] + (out[0][i] if x[i] < SHIFT else 0)
        out[1][i] = terms[1] + (out[1][i] if x[i] < SHIFT else 0)
        out[2][i] = terms[2] + (out[2][i] if x[i] < SHIFT else 0)
