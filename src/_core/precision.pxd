# cython: linetrace=False
"""The kernels' number type. It is double in every module but the single-precision kernels."""

from libc.stdint cimport uint64_t

cdef extern from *:
    # setup.py defines these. Cython needs to know only what kind of number each is.
    ctypedef double real "REAL"
    ctypedef uint64_t Bits "REAL_BITS"  # An unsigned integer of the same size.
    const bint IS_SINGLE "(sizeof(REAL) == 4)"
