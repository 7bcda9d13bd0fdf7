from nonnest._core.layout cimport Row, Transform, count_tiles
from nonnest._core.likelihood cimport Likelihood
from nonnest._core.penalties cimport Term

cdef enum Ending:
    SETTLED  # Newton's steps have become negligible.
    LEVEL  # The gains ran out, but not the steps.
    AT_BOUNDARY
    SPIKE  # A density is rising without limit, as its scale collapses onto some rows.
    EDGE  # Still rising where the likelihood stops being finite.
    KINK  # Still sloping, but no step gains.
    EXHAUSTED  # Still rising at the last iteration, or not finite at the start.
    REDUNDANT  # Close to the best point known, or too far below it to catch up.

cdef struct Point:
    double* theta
    double* sums  # The value, the gradient, then the Hessian's lower triangle.


cdef class Newton:
    cdef Likelihood likelihood
    cdef object term
    cdef Term compiled  # The term, unless it needs Python.
    cdef bint sweeps, uses_term, unbounded, is_density
    cdef bint is_traced  # And no game, so that the likelihood may have any shape.
    cdef bint is_current  # `here` has been evaluated, so the next climb need not do it.
    cdef bint is_drifting  # The last climb kept up its steps, `drift`, while its gains died away.
    cdef bint is_single  # Sweeps are in single precision, which serves only to find the way.
    cdef double enough  # An expected gain below which to stop.
    cdef const double* weights  # In place of the likelihood's own, unless NULL.
    cdef int n
    cdef Py_ssize_t stride
    cdef readonly Py_ssize_t iterations, evaluations
    cdef double last_shift
    cdef double variance, condition  # Once settled: theta's largest, and its ratio to the least.
    cdef Point here, trial
    cdef double* information
    cdef double* root
    cdef double* step
    cdef double* spare
    cdef double* drift
    cdef unsigned char* held
    cdef const Point* known
    cdef bint known_is_peak
    cdef Row* space
    cdef Row* memory

    cdef Transform transform(self, int j) noexcept nogil
    cdef double index(self, int j) noexcept nogil
    cdef double rounding(self) noexcept nogil
    cdef double no_gain(self) noexcept nogil
    cdef double gain(self, double expected) noexcept nogil
    cdef double unit(self) noexcept nogil
    cdef double lightest(self) noexcept nogil
    cdef double row_count(self) noexcept nogil
    cdef int evaluate(self, Point* point, int order) except -1 nogil
    cdef double fill_information(self) noexcept nogil
    cdef double least_shift(self, double scale) noexcept nogil
    cdef double propose(self, double radius, double scale) noexcept nogil
    cdef double solve_step(self) noexcept nogil
    cdef bint has_rejoined(self) noexcept nogil
    cdef bint is_far(self) noexcept nogil
    cdef bint is_sloping(self) noexcept nogil
    cdef int climb(self, double tolerance, int most_iterations) except -1 nogil


cdef inline Py_ssize_t pilot_stride(Py_ssize_t n_rows) noexcept nogil:
    """The step between tiles that leaves about 128, which is enough for starting values."""
    # An odd stride does not fall into step with a panel's period.
    cdef Py_ssize_t stride = count_tiles(n_rows) // 128
    return stride | 1 if stride >= 4 else 1
