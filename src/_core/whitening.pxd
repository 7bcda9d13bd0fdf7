from nonnest._core.layout cimport Data


cdef int whiten(
    Data* data, double total_weight, const double* shares, unsigned char* collinear
) except -1 nogil
cdef void from_coefficients(const Data* data, const double* given, double* theta) noexcept nogil
cdef bint to_theta(const Data* data, const double* params, double* theta) noexcept nogil
cdef double index_of(const Data* data, const double* params, int j) noexcept nogil
cdef void to_coefficients(const Data* data, const double* theta, double* out) noexcept nogil
cdef void to_params(const Data* data, const double* theta, double* params) noexcept nogil
cdef void coefficient_row(const Data* data, int j, double* row) noexcept nogil
cdef int jacobian_row(const Data* data, const double* theta, int j, double* row) noexcept nogil
cdef void pull_back(
    const Data* data, const double* params, double* x, Py_ssize_t stride
) noexcept nogil
cdef void to_user_derivatives(
    const Data* data, const double* params, double* gradient, double* hessian
) noexcept nogil
