# exp and log without branches or tables, to about one unit in the last place.

# log(2) in two parts. The first ends in zeros, so that its multiples are exact.
cdef inline double times_log2_high(double x) noexcept nogil:
    return x * 0.6931471803691238


cdef inline double times_log2_low(double x) noexcept nogil:
    return x * 1.9082149292705877e-10


cdef inline uint64_t to_bits(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


# Unlike fmin and fmax these vectorise, and they pass on a NaN in x.
cdef inline double at_most(double x, double limit) noexcept nogil:
    return limit if limit < x else x


cdef inline double at_least(double x, double limit) noexcept nogil:
    return limit if limit > x else x


cdef inline double times(double a, double b) noexcept nogil:
    """A product in which zero wins over infinity and NaN."""
    cdef double plain = a * b
    return plain if (a != 0) & (b != 0) else 0


cdef inline double reduce_exponent(double x, uint64_t* power) noexcept nogil:
    """Write exp(x) as 2^k (1 + result). The low bits of `power` hold k + 2046."""
    # Adding 1.5 * 2^52 rounds to a whole number and leaves it in the low bits.
    cdef double shifted = x * 1.4426950408889634 + 6755399441057790.0
    cdef double k = shifted - 6755399441057790.0
    cdef double rest = (x - times_log2_high(k)) - times_log2_low(k)
    power[0] = to_bits(shifted)
    return rest * rest * exp_series(rest) + rest


cdef inline double exp_of_negative(double x) noexcept nogil:
    """exp(x) for x below 600, down through the subnormal numbers to zero."""
    cdef uint64_t power
    cdef double excess = reduce_exponent(at_least(x, -750.0), &power)
    # 2^(k + 100) is a normal number; the other factor carries the 2^-100.
    return from_bits((power - 923) << 52) * (excess * 7.888609052210118e-31 + 7.888609052210118e-31)


cdef inline double vector_exp(double x) noexcept nogil:
    cdef uint64_t power
    cdef double excess = reduce_exponent(at_most(at_least(x, -750.0), 710.0), &power)
    cdef uint64_t half = power >> 1
    return (1 + excess) * from_bits(half << 52) * from_bits((power - half) << 52)


cdef inline double vector_expm1(double x) noexcept nogil:
    """exp(x) - 1 for |x| < 700."""
    cdef uint64_t power
    cdef double excess = reduce_exponent(x, &power)
    cdef double scale = from_bits((power - 1023) << 52)
    return scale * excess + (scale - 1)


cdef inline double vector_log(double x) noexcept nogil:
    """log(x) for a positive, normal x."""
    # The bias moves the break between exponents from 1 to sqrt(1/2).
    cdef uint64_t exponent = (to_bits(x) + 0x00095F619980C433ULL) >> 52
    cdef double k = from_bits(exponent | 0x4330000000000000ULL) - 4503599627371519.0
    cdef double f = from_bits(to_bits(x) - ((exponent - 1023) << 52)) - 1
    cdef double s = f / (2 + f)
    cdef double square = s * s
    return times_log2_high(k) + (f + (s * (square * log_series(square) - f) + times_log2_low(k)))


cdef inline double any_log(double x) noexcept nogil:
    """log(x) for every double."""
    cdef bint is_tiny = x < 1e-300
    cdef double logged = vector_log(x * 18446744073709551616.0 if is_tiny else x)  # 2^64
    logged -= 44.3614195558365 if is_tiny else 0
    logged = logged if x < INFINITY else x
    return logged if x > 0 else -INFINITY if x == 0 else NAN


cdef inline double lost_in_one_plus(double x) noexcept nogil:
    """What to add to log(1 + x) for the rounding of 1 + x, when -1/2 <= x <= 1."""
    return x - ((1 + x) - 1)


cdef inline double vector_log1p(double x) noexcept nogil:
    return vector_log(1 + x) + lost_in_one_plus(x)


cdef inline void fill(int n, double* out, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = value
