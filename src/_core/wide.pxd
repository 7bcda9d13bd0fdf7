from nonnest._core.layout cimport Data


cdef int describe(Data* data, bint lists) except -1 nogil
cdef void release(Data* data) noexcept nogil
cdef void rescale(Data* data, int k, double unit) noexcept nogil
cdef int find_gram(
    const Data* data, int k, const double* shares, Py_ssize_t stride, double* gram
) except -1 nogil
cdef void find_spreads(const Data* data, int k, double* gram) noexcept nogil
cdef void centre_columns(Data* data, int k, const double* root) noexcept nogil
cdef int divide_columns(Data* data, int k, const double* root) except -1 nogil
