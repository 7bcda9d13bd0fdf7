"""The hot loops. This one module is compiled once for each instruction set.

Loops over a tile's rows hold no branches and call only inline arithmetic, so that the compiler
vectorises them. `python bench/vectorisation.py` shows at once when one no longer does.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, M_PI, NAN, atan, ceil, cos, exp, fabs, log, log1p, sin, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from nonnest._core.layout cimport *
from nonnest._core.steps cimport *

cdef Kernels table

include "kernels/coefficients.pxi"
include "kernels/elementary.pxi"
include "kernels/links.pxi"
include "kernels/bivariate_tail.pxi"
include "kernels/bivariate.pxi"
include "kernels/special.pxi"
include "kernels/families.pxi"
include "kernels/gamma.pxi"
include "kernels/functions.pxi"
include "kernels/tape.pxi"
include "kernels/leaf_sets.pxi"
include "kernels/sweep.pxi"
include "kernels/information.pxi"

table.ndtr = special_ndtr
table.log_ndtr = special_log_ndtr
table.bvn_cdf = special_bvn_cdf
table.log_bvn_cdf = special_log_bvn_cdf
table.log_bvn_cdf_gradient = special_log_bvn_cdf_gradient
table.evaluate = evaluate
table.chances = chances
table.draw = draw
table.sweep = sweep
table.information = sweep_information
table.combine = combine
table.multiply = multiply

KERNELS = PyCapsule_New(&table, NULL, NULL)
