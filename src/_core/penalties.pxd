from nonnest._core.likelihood cimport Likelihood


cdef class Term:
    cdef Likelihood likelihood

    cdef int add(self, const double* theta, int order, double* sums) except -1 nogil
