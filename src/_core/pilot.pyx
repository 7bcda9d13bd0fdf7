"""A rough first fit, which chooses coordinates in which the real one is easy.

Every tolerance of the search assumes that theta = 0 is a fair start, and that a step of 1 changes a
typical row's log-likelihood by about 1. Whitening achieves that for ordinary choice models. Two
kinds of likelihood need more:

- A density, whose indices may be in its response's units, gets a centre and a unit for each index.
- With outliers, the columns are whitened over the rows that hold information at the fit. An outlier
  that is predicted with certainty holds none, and would otherwise set its column's scale.
"""

from libc.math cimport INFINITY, NAN, exp2, fabs, isfinite, log2, round
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from nonnest._core cimport whitening
from nonnest._core.constants cimport search_constants
from nonnest._core.dense cimport cholesky
from nonnest._core.layout cimport *
from nonnest._core.likelihood cimport whole_sweep
from nonnest._core.newton cimport Newton, pilot_stride
from nonnest._core.tails cimport discount_outliers

cdef const Kernels* kernels = active_kernels()

cdef double NEAR_ONE = 16  # Information a row within this factor of 1 needs no other unit.


cdef class Pilot(Newton):
    """`declared` holds a constant for each index to start from, or NaN to search for one."""

    def __cinit__(self, *args, const double[::1] declared=None, **kwargs):
        self.declared = declared
        if declared is not None and len(declared) != len(self.likelihood.widths):
            raise ValueError("A declared start needs one value for each equation.")

    def __dealloc__(self):
        free(self.shares)

    cdef void recentre(self) noexcept nogil:
        """Make `here` the point theta = 0."""
        cdef double* centre = self.likelihood.centre
        cdef int j
        for j in range(self.n):
            centre[j] += self.here.theta[j]
            self.here.theta[j] = 0
        self.likelihood.data.centre = centre

    cdef double curvature(self, int k) noexcept nogil:
        """The information of a row about index k, on average over its columns."""
        cdef const int* starts = self.likelihood.data.starts
        cdef double total = 0
        cdef int j
        for j in range(starts[k], starts[k + 1]):
            total += fabs(self.here.sums[1 + self.n + triangle(j) + j])
        return total / (self.row_count() * (starts[k + 1] - starts[k]))

    cdef double least_curvature(self, int k) noexcept nogil:
        """About the same in the flattest direction, or 0."""
        cdef int i, j, start = self.likelihood.data.starts[k]
        cdef int width = self.likelihood.data.starts[k + 1] - start
        cdef const double* hessian = self.here.sums + 1 + self.n + start
        cdef double largest = 0, sign = -1 if hessian[triangle(start)] < 0 else 1
        for i in range(width):
            for j in range(i + 1):
                self.information[triangle(i) + j] = sign * hessian[triangle(start + i) + j]
        if not (width and cholesky(width, self.information, 0, self.root)):
            return 0
        for i in range(width):
            largest = max(largest, self.root[triangle(i) + i])
        return 1 / (largest * largest * self.row_count())

    cdef int choose_units(self) except -1 nogil:
        """Scale each index so that a row has about one unit of information about it.

        An index whose curvature changes over a step of 1, such as a log-odds, has that as its unit
        however flat it is here. A larger one would hide an estimate that is running off.
        """
        cdef const Form* form = self.likelihood.data.form
        cdef double[256] curvatures
        cdef double constant
        cdef int k
        for k in range(form.n_indices):
            curvatures[k] = self.curvature(k) if form.transforms[k] == IDENTITY else 1
        for k in range(form.n_indices):
            if 0 < curvatures[k] < 1 / NEAR_ONE:
                constant = self.likelihood.own_constants[k]
                self.likelihood.own_constants[k] = constant + 1
                self.evaluate(&self.here, 2)
                self.likelihood.own_constants[k], self.is_current = constant, False
                if not fabs(self.curvature(k) / curvatures[k] - 1) < 0.1:
                    continue
            elif not NEAR_ONE < curvatures[k] < INFINITY:
                continue
            self.likelihood.rescale(k, exp2(round(-0.5 * log2(curvatures[k]))))
            self.is_current = False
        return 0

    cdef bint shrink_units(self) except -1 nogil:
        """Follow a scale that has fallen, as it does when the regressors explain nearly all."""
        cdef const Form* form = self.likelihood.data.form
        cdef double least
        cdef bint shrunk = False
        cdef int k
        for k in range(form.n_indices):
            least = self.least_curvature(k) if form.transforms[k] == IDENTITY else 1
            if NEAR_ONE < least < INFINITY:
                self.likelihood.rescale(k, exp2(round(-0.5 * log2(least))))
                shrunk = True
        return shrunk

    cdef int start_from_constants(self) except -1 nogil:
        """Centre theta on the best constant indices, and evaluate the likelihood there."""
        cdef const Data* data = &self.likelihood.data
        cdef double[256] declared, found
        cdef Py_ssize_t stride = self.stride
        cdef int k
        for k in range(data.form.n_indices):
            declared[k] = NAN if self.declared is None else self.declared[k]
        # A few rows will do, unless the others lie outside the support that they suggest.
        self.stride = count_tiles(data.n_rows) // 4 | 1
        while True:
            memset(self.likelihood.centre, 0, self.n * sizeof(double))
            search_constants(self, declared, found)
            for k in range(data.form.n_indices):
                if found[k]:
                    self.likelihood.project_constant(k, found[k], self.shares, self.here.theta)
            self.recentre()
            k, self.stride = self.stride > 1, 1
            self.evaluate(&self.here, 0)
            if self.here.sums[0] > -INFINITY or not k:
                break
        self.stride = stride
        return self.evaluate(&self.here, 2)

    cdef int fit_bulk(self) except -1 nogil:
        """Fit without the outliers, and start from there if they agree with the result."""
        cdef const Data* data = &self.likelihood.data
        cdef Py_ssize_t i, k, n = data.n_rows
        cdef double* weights = self.row_information
        self.evaluate(&self.here, 0)
        cdef double before = self.here.sums[0]
        for i in range(n):
            weights[i] = data.weights[i] if data.weights else 1
            for k in range(data.form.n_indices):
                weights[i] *= self.least_shares[k * n + i] == 1
        self.weights = weights
        self.climb(1e-4 * self.row_count(), 8)
        self.weights = NULL
        self.evaluate(&self.here, 2)
        if not self.here.sums[0] > before:
            memset(self.here.theta, 0, self.n * sizeof(double))
        self.recentre()
        return 0

    cdef double usual_information(self, int k) noexcept nogil:
        """The mean of `row_information` about index k, over the rows that are no outliers."""
        cdef Py_ssize_t i, count = 0, n = self.likelihood.data.n_rows
        cdef double total = 0
        for i in range(k * n, k * n + n):
            if self.least_shares[i] == 1 and isfinite(self.row_information[i]):
                total, count = total + self.row_information[i], count + 1
        return total / count

    cdef bint reweigh(self) except -1 nogil:
        """Whiten again if an outlier's information at theta = 0 has changed much."""
        cdef const Data* data = &self.likelihood.data
        cdef Sweep job = whole_sweep(data, self.here.theta, 2)
        cdef double share, usual
        cdef bint changed = False
        cdef Py_ssize_t i, k, n = data.n_rows
        job.row_information = self.row_information
        kernels.sweep(data, &job, self.space)
        for k in range(data.form.n_indices):
            usual = self.usual_information(k) if self.is_density else 1
            for i in range(k * n, k * n + n):
                share = self.row_information[i] / usual
                share = max(share, self.least_shares[i]) if share < 1 else 1
                changed |= not 0.5 * share < self.shares[i] < 2 * share
                self.row_information[i] = share
        if not changed:
            return False
        whitening.to_coefficients(data, self.here.theta, self.spare)
        self.likelihood.gather()
        self.likelihood.whiten(self.row_information)
        changed = self.likelihood.has_full_rank()
        if changed:
            memcpy(self.shares, self.row_information, data.form.n_indices * n * sizeof(double))
        else:  # An outlier in several columns has made them look alike.
            self.likelihood.gather()
            self.likelihood.whiten(self.shares)
        whitening.from_coefficients(data, self.spare, self.here.theta)
        self.recentre()
        return changed

    cdef int find_outliers(self) except -1 nogil:
        """Settle whether the tails are heavy, and if so whiten with the outliers discounted."""
        cdef size_t size = self.likelihood.data.form.n_indices * self.likelihood.data.n_rows
        if not self.likelihood.has_heavy_tails:
            return 0
        cdef double* memory = <double*> realloc(self.shares, 3 * size * sizeof(double))
        if memory == NULL:
            with gil:
                raise MemoryError()
        self.shares, self.least_shares = memory, memory + size
        self.row_information = memory + 2 * size
        self.likelihood.gather()
        cdef bint found = discount_outliers(&self.likelihood.data, self.least_shares)
        memcpy(self.shares, self.least_shares, size * sizeof(double))
        self.likelihood.whiten(self.shares)
        self.likelihood.has_heavy_tails = found
        return 0

    cdef bint adopt(self, const double* params) except -1 nogil:
        """Centre theta on these parameters, with units to suit. False if they are no start."""
        self.is_current = False
        if not whitening.to_theta(&self.likelihood.data, params, self.here.theta):
            memset(self.here.theta, 0, self.n * sizeof(double))
            return False
        self.recentre()
        self.evaluate(&self.here, 2)
        self.is_current = self.here.sums[0] > -INFINITY
        if not self.is_current:
            return False
        if self.is_density and not self.likelihood.has_heavy_tails:
            self.choose_units()
        return True

    cdef int calibrate(self, const double* params) except -1 nogil:
        """Choose the coordinates, starting from `params` if they are not NULL."""
        cdef bint heavy = self.likelihood.has_heavy_tails, changed
        cdef bint sweeps = self.sweeps, uses_term = self.uses_term
        cdef double before
        cdef int j, shrinkings = 0
        self.sweeps, self.uses_term = True, False
        self.stride = 1 if heavy else pilot_stride(self.likelihood.data.n_rows)
        memset(self.here.theta, 0, self.n * sizeof(double))
        if params == NULL or not self.adopt(params):
            self.start_from_constants()
            if self.is_density and not heavy:
                self.choose_units()
        self.is_current = False
        for j in range(self.n):
            self.held[j] = self.is_density and self.transform(j) == CORRELATION
        if heavy and isfinite(self.here.sums[0]):
            if self.is_density:
                self.reweigh()
                self.evaluate(&self.here, 2)
                self.choose_units()
            self.fit_bulk()
            self.reweigh()
        # An outlier sheds its information by a factor of e a step, long after any gain can be seen.
        self.enough = 0 if heavy else 0.05
        for _ in range(100 if (heavy or self.is_density) and isfinite(self.here.sums[0]) else 0):
            self.evaluate(&self.here, 2)
            before, self.is_current = self.here.sums[0], True
            self.climb(0, 3 if heavy else 40)
            self.recentre()
            changed = self.is_density and shrinkings < (40 if heavy else 8) and self.shrink_units()
            shrinkings += changed
            if heavy:
                changed |= self.reweigh() | (self.here.sums[0] - before > 0.01)
            if not changed:
                break
        memset(self.held, 0, self.n)
        self.sweeps, self.uses_term, self.stride, self.enough = sweeps, uses_term, 1, 0
        return 0

    def run(self, const double[::1] start):
        """Calibrate a new likelihood, which then lets go of the matrices that it was made from."""
        cdef const double* params = NULL
        if start is not None:
            params = self.likelihood.checked(start)
        with nogil:
            self.find_outliers()
            if self.likelihood.has_full_rank() and self.likelihood.total_weight > 0:
                self.calibrate(params)
        self.likelihood.given = None
