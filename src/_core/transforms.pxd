# cython: linetrace=False
"""The map from a constrained parameter's index to its value, for each Transform.

The value of an INCREASING parameter is here its gap above the parameter before it.
"""

from libc.math cimport atanh, cosh, exp, fabs, log, tanh

from nonnest._core.layout cimport CORRELATION, IDENTITY, INCREASING, Transform


cdef inline double to_value(Transform transform, double index) noexcept nogil:
    if transform == IDENTITY:
        return index
    return tanh(index) if transform == CORRELATION else exp(index)


cdef inline double to_index(Transform transform, double value) noexcept nogil:
    """Not finite for a value outside the parameter's range."""
    if transform == IDENTITY:
        return value
    return atanh(value) if transform == CORRELATION else log(value)


cdef inline double slope(Transform transform, double index) noexcept nogil:
    """d value / d index."""
    if transform == IDENTITY:
        return 1
    return 1 / (cosh(index) * cosh(index)) if transform == CORRELATION else exp(index)


cdef inline double slope_at(Transform transform, double value) noexcept nogil:
    """The same, from the value."""
    if transform == IDENTITY:
        return 1
    return (1 - value) * (1 + value) if transform == CORRELATION else value


cdef inline double bend_at(Transform transform, double value) noexcept nogil:
    """The second derivative of the value in the index, over the first."""
    if transform == IDENTITY:
        return 0
    return -2 * value if transform == CORRELATION else 1


cdef inline bint has_limit(Transform transform, double direction) noexcept nogil:
    """Whether an index that runs off this way is on a boundary. A growing gap is separation."""
    return transform != IDENTITY and (transform != INCREASING or direction < 0)


cdef inline bint is_at_limit(Transform transform, double index) noexcept nogil:
    """Whether a correlation is within 2e-6 of -1 or 1, or a scale has lost all its digits."""
    return has_limit(transform, index) and fabs(index) > (7 if transform == CORRELATION else 36)
