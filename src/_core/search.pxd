from nonnest._core.layout cimport Row
from nonnest._core.newton cimport Point
from nonnest._core.pilot cimport Pilot

# In the order of nonnest.estimation.specification.STATUSES.
cdef enum Status:
    CONVERGED
    SEPARATION
    BOUNDARY
    NOT_IDENTIFIED
    NOT_CONVERGED


cdef class Search(Pilot):
    cdef const int[::1] stages
    cdef const double[:, ::1] scatter
    cdef double tolerance, best_variance
    cdef bint penalised, is_thorough
    cdef int best_ending
    cdef Point best
    cdef readonly int status
    cdef double* origin
    cdef double* heading
    cdef double* best_heading
    cdef Row* own_memory

    cdef int retreat(self) except -1 nogil
    cdef int find_start(self) except -1 nogil
    cdef void find_heading(self) noexcept nogil
    cdef double value_along(self, double distance) except? 1 nogil
    cdef bint scores_are_singular(self, Py_ssize_t stride) noexcept nogil
    cdef bint is_isolated(self) noexcept nogil
    cdef bint heads_for_limit(self, int j) noexcept nogil
    cdef bint runs_off(self) except -1 nogil
    cdef bint has_certain_rows(self) noexcept nogil
    cdef int count_one_way(self) noexcept nogil
    cdef bint diverges(self) except -1 nogil
    cdef int diagnose(self, int ending) except -1 nogil
    cdef double last_step_size(self) noexcept nogil
    cdef int judge(self, int ending, bint first) except -1 nogil
    cdef int attempt(self, bint first) except -1 nogil
    cdef int starts_wanted(self) noexcept nogil
    cdef int explore(self) except -1 nogil
    cdef object vector(self, const double* values)
    cdef object hessian_at(self, const Point* point)
