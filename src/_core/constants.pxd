from nonnest._core.newton cimport Newton


cdef int search_constants(Newton newton, const double* declared, double* found) except -1 nogil
