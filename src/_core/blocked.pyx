"""What dense.pxd hands to BLAS and LAPACK once a matrix is large enough to repay the call.

A lower triangle held row by row is what LAPACK calls a packed upper one. Its blocked routines need
that unpacked, so each returns -1 if there is no memory to do so.
"""

from libc.stdlib cimport free, malloc
from scipy.linalg.cython_blas cimport ddot
from scipy.linalg.cython_lapack cimport dpotrf, dtpttr, dtrtri, dtrttp

from nonnest._core.layout cimport triangle


cdef double long_dot(Py_ssize_t n, const double* a, const double* b) noexcept nogil:
    cdef int length = n, step = 1
    return ddot(&length, <double*> a, &step, <double*> b, &step)


cdef double* unpacked(int n, const double* packed) noexcept nogil:
    cdef double* full = <double*> malloc(sizeof(double) * n * n)
    cdef int failed
    if full:
        dtpttr("U", &n, <double*> packed, full, &n, &failed)
    return full


cdef int blocked_cholesky(int n, const double* matrix, double shift, double* root) noexcept nogil:
    cdef double* full = unpacked(n, matrix)
    cdef Py_ssize_t j
    cdef int failed, unused
    if full == NULL:
        return -1
    for j in range(n):
        full[j * n + j] += shift
    dpotrf("U", &n, full, &n, &failed)
    for j in range(n):
        failed |= not full[j * n + j] > 0  # Not every LAPACK stops at a NaN.
        full[j * n + j] = 1 / full[j * n + j]
    if not failed:
        dtrttp("U", &n, full, &n, root, &unused)
    free(full)
    return not failed


cdef double blocked_largest_variance(int n, const double* root) noexcept nogil:
    cdef double* full = unpacked(n, root)
    cdef double largest = 0
    cdef Py_ssize_t j
    cdef int failed, length
    if full == NULL:
        return -1
    for j in range(n):
        full[j * n + j] = 1 / root[triangle(j) + j]
    dtrtri("U", "N", &n, full, &n, &failed)
    for j in range(n):
        length = n - j
        largest = max(largest, ddot(&length, full + j * n + j, &n, full + j * n + j, &n))
    free(full)
    return largest
