"""Newton's method in a trust region, from one start."""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from nonnest._core.dense cimport cholesky, dot, inverse_form, largest_variance, solve
from nonnest._core.layout cimport *
from nonnest._core.likelihood cimport Likelihood, whole_sweep
from nonnest._core.space cimport free_rows, require_rows
from nonnest._core.transforms cimport has_limit, is_at_limit

cdef const Kernels* kernels = active_kernels()
cdef const Kernels* single = single_kernels()

cdef double NO_GAIN = 1e-10  # A gain in log-likelihood that no result could show.


cdef class Newton:
    """Maximises a likelihood plus `term(theta, order)`, or the term alone unless `sweeps`.

    The term returns a value, a gradient and a Hessian. With no likelihood, give `n_params`.
    `unbounded` marks Jeffreys' prior, which can rise without limit along a ridge. In a game,
    payoffs that drift while they offset each other are not identified, and any that run off are
    separation.
    """

    def __cinit__(self, Likelihood likelihood=None, term=None, *args, bint sweeps=True,
                  bint unbounded=False, bint is_game=False, int n_params=0, **kwargs):
        self.likelihood, self.term = likelihood, term
        self.compiled = term if isinstance(term, Term) else None
        self.sweeps, self.uses_term = sweeps and likelihood is not None, term is not None
        self.n = n_params if likelihood is None else likelihood.data.n_params
        self.stride, self.unbounded = 1, unbounded
        if likelihood is not None:
            self.is_density = likelihood.data.form.n_responses > 0
            self.is_traced = likelihood.data.form.kind == TAPE and not is_game
            self.space = require_rows(rows_for_sweep(&likelihood.data, 2))
        cdef Py_ssize_t n = self.n, size = n + count_terms(n, 2)
        self.memory = require_rows(count_tiles(2 * size + 2 * triangle(n) + 4 * n))
        cdef double* memory = <double*> self.memory
        self.here, self.trial = Point(memory, memory + n), Point(memory + size, memory + size + n)
        self.information = memory + 2 * size
        self.root = self.information + triangle(n)
        self.step = self.root + triangle(n)
        self.spare = self.step + n
        self.drift = self.spare + n
        self.held = <unsigned char*> (self.drift + n)
        memset(self.held, 0, n)

    def __dealloc__(self):
        free_rows(self.space)
        free_rows(self.memory)

    cdef Transform transform(self, int j) noexcept nogil:
        return IDENTITY if self.likelihood is None else self.likelihood.data.transforms[j]

    cdef double index(self, int j) noexcept nogil:
        """A constrained parameter's index at `here`. That of a scale counts from its start."""
        return self.here.theta[j] + (
            self.likelihood.centre[j] if self.transform(j) == CORRELATION else 0
        )

    cdef double rounding(self) noexcept nogil:
        """The error in a density's indices, in their units. A large offset in y makes it matter."""
        cdef double largest = 0
        cdef int j
        for j in range(self.n if self.is_density else 0):
            largest = max(largest, fabs(self.likelihood.centre[j] + self.here.theta[j]))
        return 2.2e-16 * largest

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
        if self.likelihood is None:
            return 1
        return self.likelihood.total_weight / (self.unit() * self.stride)

    cdef int evaluate(self, Point* point, int order) except -1 nogil:
        """Fill the point's sums. Its value is -inf unless they are all finite."""
        cdef Sweep job
        cdef Py_ssize_t j, count = count_terms(self.n, order)
        cdef double scale = 1 / self.unit()
        self.evaluations += 1
        if self.sweeps:
            job = whole_sweep(&self.likelihood.data, point.theta, order)
            job.sums, job.stride = point.sums, self.stride
            if self.weights:
                job.weights = self.weights
            (single if self.is_single else kernels).sweep(&self.likelihood.data, &job, self.space)
        else:
            memset(point.sums, 0, count * sizeof(double))
        if self.uses_term and self.compiled is not None:
            self.compiled.add(point.theta, order, point.sums)
        elif self.uses_term:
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

    cdef double no_gain(self) noexcept nogil:
        """A dispersion on its way to zero is soon lost in rounding, so a density stops earlier."""
        return 1e-5 * sqrt(self.row_count()) * self.lightest() if self.is_density else NO_GAIN

    cdef double gain(self, double expected) noexcept nogil:
        """The rise from `here` to `trial`, with the benefit of the doubt about rounding."""
        cdef double rise = self.trial.sums[0] - self.here.sums[0]
        if (self.is_density or self.is_single) and expected < 0.01 and fabs(rise) < 0.1:
            # Large counts or single precision leave the value few digits. Its slopes keep more.
            rise = 0.5 * dot(self.n, self.step, self.here.sums + 1)
            rise += 0.5 * dot(self.n, self.step, self.trial.sums + 1)
        return rise + (1e-9 if self.unbounded else 1e-11) + 1e-14 * fabs(self.here.sums[0])

    cdef bint is_far(self) noexcept nogil:
        """Whether a constrained parameter is so near a limit that rounding may have taken over."""
        cdef int j
        for j in range(self.n):
            if has_limit(self.transform(j), self.index(j)) and fabs(self.index(j)) > 8:
                return True
        return False

    cdef bint is_sloping(self) noexcept nogil:
        return dot(self.n, self.here.sums + 1, self.here.sums + 1) > 1e-4

    cdef int climb(self, double tolerance, int most_iterations) except -1 nogil:
        """Ascend from `here`, which is left at the best point found. Returns an Ending.

        It has settled when Newton's step changes the indices by a sum of squares below
        `tolerance`. A small gradient would not do: that also happens on the way to infinity.
        """
        cdef int j, iteration, n = self.n, idle = 0, steady = 0
        cdef double radius = 2 + 0.5 * sqrt(dot(n, self.here.theta, self.here.theta))
        cdef double scale, shift, length, size, expected, gain, last_length = 0, last_expected = 0
        cdef double rows = self.row_count(), no_gain = self.no_gain(), most_curvature = INFINITY
        cdef bint is_walled = False
        cdef double rounding = self.rounding() * self.rounding()
        if self.is_density:
            most_curvature = rows * min(1e12, 1e-6 / rounding)
            tolerance = max(tolerance, 16 * n * rows * rounding)
        self.last_shift, self.is_drifting = 1e-2, False
        if not self.is_current:
            self.evaluate(&self.here, 2)
        self.is_current = False
        if self.here.sums[0] == -INFINITY:
            return EXHAUSTED
        cdef double earlier = self.here.sums[0], last_size = 0
        for iteration in range(1, most_iterations + 1):
            scale = self.fill_information()
            if scale > most_curvature:
                return SPIKE
            shift = self.propose(radius, scale)
            length = sqrt(dot(n, self.step, self.step))
            size = rows * length * length
            expected = 0.5 * (dot(n, self.step, self.here.sums + 1) + shift * length * length)
            if self.is_density:
                size = max(size, expected)
            idle = idle + 1 if not expected > no_gain else 0
            self.iterations += 1

            if idle > 3:
                # Only rounding is left to chase.
                tolerance = max(tolerance, 1e-4 * self.lightest())
            if shift == 0 and is_last_step(size, last_size, tolerance):
                # A traced family's support may end within a long step, so that is not taken unseen.
                if not (self.is_traced and size > 1e-2):
                    for j in range(n):
                        self.here.theta[j] += self.step[j]
                    self.here.sums[0] += expected
                self.variance = largest_variance(n, self.root, self.spare)
                self.condition = self.variance * scale
                return SETTLED
            if idle > 4 and self.is_traced and radius < 1e-4 and self.is_sloping():
                return EDGE if is_walled else LEVEL if self.is_drifting or self.is_far() else KINK
            if idle > 4 or expected < self.enough:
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
            gain = self.gain(expected)
            if not gain > 0:
                is_walled = self.trial.sums[0] == -INFINITY
            last_size = size if gain > 0 and shift == 0 else 0
            if gain > 0:
                self.here, self.trial = self.trial, self.here
                steady += 1
                if not (length > 0.75 * last_length and 0.03 < expected / last_expected < 0.95):
                    steady = 0
                last_length, last_expected = length, expected
                if steady >= 3 and expected < max(1e-5, no_gain):
                    self.is_drifting = True
                    memcpy(self.drift, self.step, n * sizeof(double))
            if not gain > 0.25 * expected:
                radius = (0.5 if gain > 0 else 0.25) * length
            elif gain > 0.75 * expected:
                radius = max(radius, 2 * length)
            for j in range(n):
                if is_at_limit(self.transform(j), self.index(j)):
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
