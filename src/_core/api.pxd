"""nonnest's C interface. These signatures stay as they are; docs/embedding.md shows them in use.

Every function runs without the GIL, on the fastest instruction set in use, from any thread.
"""

# Arrays of n contiguous values. An output may be one of the inputs.
cdef void ndtr(Py_ssize_t n, const double* x, double* out) noexcept nogil
cdef void log_ndtr(Py_ssize_t n, const double* x, double* out) noexcept nogil
cdef void bvn_cdf(
    Py_ssize_t n, const double* h, const double* k, const double* rho, double* out
) noexcept nogil
cdef void log_bvn_cdf(
    Py_ssize_t n, const double* h, const double* k, const double* rho, double* out
) noexcept nogil
cdef void log_bvn_cdf_gradient(
    Py_ssize_t n, const double* h, const double* k, const double* rho,
    double* by_h, double* by_k, double* by_rho,
) noexcept nogil

# The log-likelihood of the model with this `handle` at `params`, in the user's units; NaN if memory
# runs out. All the other pointers may be NULL. `weights` (n_rows) replaces the model's own, and
# `offsets` (n_equations, n_rows) is added to the linear indices. It fills `score` (n_params),
# `hessian` (n_params, n_params) and the unweighted `llobs` (n_rows). Outside the parameter space
# the log-likelihood is -inf, and its derivatives are NaN.
cdef double loglike(
    const void* handle, const double* params, const double* weights, const double* offsets,
    double* score, double* hessian, double* llobs,
) noexcept nogil
