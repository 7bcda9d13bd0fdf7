# cython: linetrace=False
"""The steps of a tape: a traced likelihood, as the kernels play it."""

from libc.stdint cimport uint64_t

cdef enum Operation:
    INDEX
    CONSTANT
    ADD
    SUBTRACT
    MULTIPLY
    EXP
    RSQRT
    CDF
    MOVE

cdef struct Step:
    Operation operation
    int a, b  # The steps that it reads. For INDEX, a is the index.
    double constant
    uint64_t first_leaves, second_leaves

cdef enum:
    ROWS_PER_STEP = 7
