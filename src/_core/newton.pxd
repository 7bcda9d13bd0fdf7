from nonnest._core.layout cimport Row, Transform
from nonnest._core.likelihood cimport Likelihood

cdef enum Ending:
    SETTLED  # Newton's steps have become negligible.
    LEVEL  # The gains ran out, but not the steps.
    AT_BOUNDARY
    EXHAUSTED  # Still rising at the last iteration, or not finite at the start.
    REDUNDANT  # Close to the best point known, or too far below it to catch up.

cdef struct Point:
    double* theta
    double* sums  # The value, the gradient, then the Hessian's lower triangle.


cdef class Newton:
    cdef Likelihood likelihood
    cdef object term
    cdef bint sweeps, uses_term, unbounded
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
    cdef unsigned char* held
    cdef const Point* known
    cdef bint known_is_peak
    cdef Row* space
    cdef Row* memory

    cdef Transform transform(self, int j) noexcept nogil
    cdef double unit(self) noexcept nogil
    cdef double lightest(self) noexcept nogil
    cdef double row_count(self) noexcept nogil
    cdef int evaluate(self, Point* point, int order) except -1 nogil
    cdef double fill_information(self) noexcept nogil
    cdef double least_shift(self, double scale) noexcept nogil
    cdef double propose(self, double radius, double scale) noexcept nogil
    cdef double solve_step(self) noexcept nogil
    cdef bint has_rejoined(self) noexcept nogil
    cdef int climb(self, double tolerance, int most_iterations) except -1 nogil
