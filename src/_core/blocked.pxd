cdef double long_dot(Py_ssize_t n, const double* a, const double* b) noexcept nogil
cdef int blocked_cholesky(int n, const double* matrix, double shift, double* root) noexcept nogil
cdef double blocked_largest_variance(int n, const double* root) noexcept nogil
