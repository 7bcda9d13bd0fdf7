from nonnest._core.layout cimport Data


cdef bint may_have_outliers(const Data* data, int j, double spread) noexcept nogil
cdef bint discount_outliers(const Data* data, double* shares) noexcept nogil
