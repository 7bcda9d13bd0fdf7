"""Newton's method in a trust region, from one start."""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from nonnest._core.dense cimport cholesky, dot, inverse_form, largest_variance, solve
from nonnest._core.layout cimport *
from nonnest._core.likelihood cimport Likelihood, whole_sweep
from nonnest._core.space cimport free_rows, require_rows
from nonnest._core.transforms cimport is_at_limit

cdef const Kernels* kernels = active_kernels()

cdef double NO_GAIN = 1e-10  # A gain in log-likelihood that no result could show.


cdef class Newton:
    """Maximises a likelihood plus `term(theta, order)`, or the term alone unless `sweeps`.

    The term returns a value, a gradient and a Hessian. With no likelihood, give `n_params`.
    `unbounded` marks Jeffreys' prior, which can rise without limit along a ridge.
    """

    def __cinit__(self, Likelihood likelihood=None, term=None, *args, bint sweeps=True,
                  bint unbounded=False, int n_params=0, **kwargs):
        self.likelihood, self.term = likelihood, term
        self.sweeps, self.uses_term = sweeps and likelihood is not None, term is not None
        self.n = n_params if likelihood is None else likelihood.data.n_params
        self.stride, self.unbounded = 1, unbounded
        if likelihood is not None:
            self.space = require_rows(rows_for_sweep(&likelihood.data, 2))
        cdef Py_ssize_t n = self.n, size = n + count_terms(n, 2)
        self.memory = require_rows(count_tiles(2 * size + 2 * triangle(n) + 3 * n))
        cdef double* memory = <double*> self.memory
        self.here, self.trial = Point(memory, memory + n), Point(memory + size, memory + size + n)
        self.information = memory + 2 * size
        self.root = self.information + triangle(n)
        self.step = self.root + triangle(n)
        self.spare = self.step + n
        self.held = <unsigned char*> (self.spare + n)
        memset(self.held, 0, n)

    def __dealloc__(self):
        free_rows(self.space)
        free_rows(self.memory)

    cdef Transform transform(self, int j) noexcept nogil:
        return IDENTITY if self.likelihood is None else self.likelihood.data.transforms[j]

    cdef double unit(self) noexcept nogil:
        """Sums are held in units of this, so that the weights' common scale changes nothing."""
        return 1 if self.likelihood is None else self.likelihood.mean_weight

    cdef double lightest(self) noexcept nogil:
        """The least weight in those units: what one separated row may count for."""
        if self.likelihood is None:
            return 1
        return max(self.likelihood.least_weight / self.unit(), 1e-6)

    cdef double row_count(self) noexcept nogil:
        """Times a step's squared length, this is the sum of squared changes in the indices."""
        return 1 if self.likelihood is None else self.likelihood.total_weight / self.unit()

    cdef int evaluate(self, Point* point, int order) except -1 nogil:
        """Fill the point's sums. Its value is -inf unless they are all finite."""
        cdef Sweep job
        cdef Py_ssize_t j, count = count_terms(self.n, order)
        cdef double scale = 1 / self.unit()
        self.evaluations += 1
        if self.sweeps:
            job = whole_sweep(&self.likelihood.data, point.theta, order)
            job.sums, job.stride = point.sums, self.stride
            kernels.sweep(&self.likelihood.data, &job, self.space)
        else:
            memset(point.sums, 0, count * sizeof(double))
        if self.uses_term:
            with gil:
                add_term(self.term, self.n, point, order)
        for j in range(count):
            point.sums[j] *= scale
            if not isfinite(point.sums[j]):
                point.sums[0] = -INFINITY
        return 0

    cdef double fill_information(self) noexcept nogil:
        """Fill `information` with minus the Hessian, and return its largest diagonal entry.

        A held parameter gets a zero row and column but for the diagonal, so that no step moves it.
        """
        cdef const double* hessian = self.here.sums + 1 + self.n
        cdef double scale = 1e-100
        cdef int i, j
        for i in range(self.n):
            for j in range(i + 1):
                self.information[triangle(i) + j] = (
                    0 if self.held[i] or self.held[j] else -hessian[triangle(i) + j]
                )
            scale = max(scale, fabs(self.information[triangle(i) + i]))
        for i in range(self.n):
            if self.held[i]:
                self.information[triangle(i) + i] = scale
        return scale

    cdef double least_shift(self, double scale) noexcept nogil:
        """Factor the information, shifted by nearly the least that makes it positive definite."""
        if cholesky(self.n, self.information, 0, self.root):
            return 0
        cdef double shift = self.last_shift * scale
        while shift > 1e-14 * scale and cholesky(self.n, self.information, shift / 4, self.root):
            shift /= 4
        while not cholesky(self.n, self.information, shift, self.root) and shift < INFINITY:
            shift *= 2
        self.last_shift = min(shift / scale, 1)
        return shift

    cdef double solve_step(self) noexcept nogil:
        cdef int j
        for j in range(self.n):
            self.step[j] = 0 if self.held[j] else self.here.sums[1 + j]
        solve(self.n, self.root, self.step)
        return sqrt(dot(self.n, self.step, self.step))

    cdef double propose(self, double radius, double scale) noexcept nogil:
        """Fill a step of about `radius` at most. Returns the shift, which is 0 for Newton's own."""
        cdef double shift = self.least_shift(scale), length = self.solve_step(), growth
        for _ in range(30):
            if length <= 1.2 * radius:
                break
            # Moré and Sorensen's update, which never overshoots.
            memcpy(self.spare, self.step, self.n * sizeof(double))
            growth = length * length / inverse_form(self.n, self.root, self.spare, 0)
            growth *= length / radius - 1
            shift += growth if 0 < growth < INFINITY else max(shift, 1e-10)
            cholesky(self.n, self.information, shift, self.root)
            length = self.solve_step()
        return shift

    cdef bint has_rejoined(self) noexcept nogil:
        """Whether Newton's step lands close to the known maximum, by two measures."""
        cdef const double* hessian = self.known.sums + 1 + self.n
        cdef double there = 0
        cdef double* gap = self.spare
        cdef int j
        for j in range(self.n):
            gap[j] = self.here.theta[j] + self.step[j] - self.known.theta[j]
            there -= gap[j] * (dot(j, hessian, gap) + dot(j + 1, hessian, gap))
            hessian += j + 1
        return there < 0.1 and dot(self.n, gap, gap) < 0.02

    cdef int climb(self, double tolerance, int most_iterations) except -1 nogil:
        """Ascend from `here`, which is left at the best point found. Returns an Ending.

        It has settled when Newton's step changes the indices by a sum of squares below
        `tolerance`. A small gradient would not do: that also happens on the way to infinity.
        """
        cdef int j, iteration, n = self.n, idle = 0
        cdef double radius = 2 + 0.5 * sqrt(dot(n, self.here.theta, self.here.theta))
        cdef double scale, shift, length, size, expected, gain, noise
        self.last_shift = 1e-2
        self.evaluate(&self.here, 2)
        if self.here.sums[0] == -INFINITY:
            return EXHAUSTED
        cdef double earlier = self.here.sums[0], last_size = 0
        for iteration in range(1, most_iterations + 1):
            scale = self.fill_information()
            shift = self.propose(radius, scale)
            length = sqrt(dot(n, self.step, self.step))
            size = self.row_count() * length * length
            expected = 0.5 * (dot(n, self.step, self.here.sums + 1) + shift * length * length)
            idle = idle + 1 if not expected > NO_GAIN else 0
            self.iterations += 1

            if idle > 3:
                # Only rounding is left to chase.
                tolerance = max(tolerance, 1e-4 * self.lightest())
            if shift == 0 and is_last_step(size, last_size, tolerance):
                for j in range(n):
                    self.here.theta[j] += self.step[j]
                self.here.sums[0] += expected
                self.variance = largest_variance(n, self.root, self.spare)
                self.condition = self.variance * scale
                return SETTLED
            if idle > 4:
                return LEVEL
            if self.known != NULL and shift == 0 and self.known_is_peak and self.has_rejoined():
                return REDUNDANT
            if self.known != NULL and iteration % 8 == 0:
                if self.known.sums[0] - self.here.sums[0] > 20 * (self.here.sums[0] - earlier):
                    return REDUNDANT
                earlier = self.here.sums[0]

            for j in range(n):
                self.trial.theta[j] = self.here.theta[j] + self.step[j]
            self.evaluate(&self.trial, 2)
            noise = (1e-9 if self.unbounded else 1e-11) + 1e-14 * fabs(self.here.sums[0])
            gain = self.trial.sums[0] - self.here.sums[0] + noise
            last_size = size if gain > 0 and shift == 0 else 0
            if gain > 0:
                self.here, self.trial = self.trial, self.here
            if not gain > 0.25 * expected:
                radius = (0.5 if gain > 0 else 0.25) * length
            elif gain > 0.75 * expected:
                radius = max(radius, 2 * length)
            for j in range(n):
                if is_at_limit(self.transform(j), self.here.theta[j]):
                    return AT_BOUNDARY
        return EXHAUSTED


cdef inline bint is_last_step(double size, double last_size, double tolerance) noexcept nogil:
    """A slightly larger step will do if, at this quadratic rate, the next would be negligible."""
    if size < tolerance:
        return True
    return size < 20 * tolerance and size * sqrt(size) < tolerance * last_size


cdef int add_term(term, int n, Point* point, int order) except -1:
    cdef const double[:] gradient
    cdef const double[:, :] hessian
    cdef int i, j
    terms = term(np.array([point.theta[j] for j in range(n)]), order)
    point.sums[0] += terms[0]
    if order == 0 or not isfinite(point.sums[0]):
        return 0
    gradient, hessian = np.reshape(terms[1], n), np.reshape(terms[2], (n, n))
    for i in range(n):
        point.sums[1 + i] += gradient[i]
        for j in range(i + 1):
            point.sums[1 + n + triangle(i) + j] += hessian[i, j]
    return 0
