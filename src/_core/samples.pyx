"""The batch loop: fitting one model to many samples without the GIL."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from nonnest._core cimport whitening
from nonnest._core.dense cimport cholesky, inverse_form, unpack
from nonnest._core.layout cimport *
from nonnest._core.likelihood cimport Likelihood, Columns, whole_sweep
from nonnest._core.search cimport CONVERGED, NOT_IDENTIFIED, Search

cdef const Kernels* kernels = active_kernels()

cdef struct RowOutputs:
    # Where to write each sample's row-by-row results, at these leaves.
    const uint64_t* leaves
    double* values
    double* scores
    double* hessians


@cython.final
cdef class Batch:
    """Fits `search.likelihood`, refilled from the rows of `matrices`, to each sample in turn.

    nonnest.estimation.samples.fit_samples describes the arguments and the results.
    """

    cdef Search search
    cdef Likelihood likelihood
    cdef Columns given
    cdef const uint64_t[:, :] leaves
    cdef const Py_ssize_t[:, :] rows
    cdef const double[:, :] weights
    cdef const double[:, :, :] responses
    cdef Py_ssize_t[::1] picked

    def __cinit__(self, Search search not None, matrices, const uint64_t[:, :] leaves not None,
                  const Py_ssize_t[:, :] rows, const double[:, :] weights,
                  const double[:, :, :] responses):
        self.search, self.likelihood, self.given = search, search.likelihood, Columns(matrices)
        self.leaves, self.rows, self.weights, self.responses = leaves, rows, weights, responses
        shape = leaves.shape[0], leaves.shape[1]
        if (
            self.likelihood is None
            or self.given.widths != self.likelihood.widths
            or self.likelihood.own_leaves.shape[0] != shape[1] + 1
            or (weights is None) != (self.likelihood.data.weights == NULL)
            or (weights is not None and np.shape(weights) != shape)
            or (0 if responses is None else len(responses)) != self.likelihood.family.n_responses
            or (responses is not None and np.shape(responses)[1:] != shape)
            or (rows is not None and np.shape(rows) != shape)
            or (rows is None and self.likelihood.n_params and self.given.n_rows < np.prod(shape))
        ):
            raise ValueError("The matrices, leaves, rows, weights and responses do not match.")
        self.picked = np.empty(shape[1] + 1, np.intp)
        self.likelihood.given = self.given
        if rows is not None or weights is not None:
            self.likelihood.rows_given = &self.picked[0]

    cdef int load(self, Py_ssize_t sample) except -1 nogil:
        """Fill the likelihood with a sample. Returns whether that can identify the model."""
        cdef Data* data = &self.likelihood.data
        cdef uint64_t* leaves = <uint64_t*> data.leaves
        cdef double* weights = <double*> data.weights
        cdef Py_ssize_t* picked = &self.picked[0]
        cdef Py_ssize_t i, r, n = 0, size = self.leaves.shape[1]
        cdef bint listed = self.rows is not None, stray = False
        if not listed and weights == NULL:
            n = size
            copy_leaves(self.leaves, sample, leaves)
        else:
            for i in range(size):
                picked[n] = self.rows[sample, i] if listed else sample * size + i
                stray |= <size_t> picked[n] >= <size_t> self.given.n_rows
                leaves[n] = self.leaves[sample, i]
                if weights:
                    weights[n] = self.weights[sample, i]
                n += weights == NULL or weights[n] > 0
            if stray and data.n_params:
                raise ValueError("A sample names a row that the matrices do not have.")
        for r in range(data.form.n_responses):
            n = 0
            for i in range(size):
                self.likelihood.own_responses[r, n] = self.responses[r, sample, i]
                n += weights == NULL or self.weights[sample, i] > 0
        data.n_rows, self.likelihood.first_given = n, sample * size
        self.likelihood.prepare()
        self.search.find_outliers()
        return (
            self.likelihood.has_full_rank()
            and self.likelihood.seen_leaves == ~0ULL >> (64 - data.form.n_leaves)
        )

    cdef int fit(self, const double* start, bint explore) except -1 nogil:
        """Climb from `start`. Where that cannot be relied on, do all that a single fit does."""
        if not self.search.is_density and not self.likelihood.has_heavy_tails:
            whitening.to_theta(&self.likelihood.data, start, self.search.here.theta)
            self.search.attempt(True)
            if self.search.best.sums[0] == -INFINITY:
                return self.fit_afresh()
        elif self.likelihood.has_heavy_tails or not self.search.adopt(start):
            return self.fit_afresh()
        else:
            self.search.attempt(True)
            if self.search.status != CONVERGED:
                self.likelihood.prepare()
                self.search.find_outliers()
                return self.fit_afresh()
        if explore and self.search.starts_wanted():
            self.search.find_start()
            self.search.attempt(False)
            self.search.explore()
        return self.search.status

    cdef int fit_afresh(self) except -1 nogil:
        self.search.calibrate(NULL)
        self.search.find_start()
        self.search.attempt(True)
        self.search.explore()
        return self.search.status

    cdef void report(self, double* params, double* errors) noexcept nogil:
        cdef const Data* data = &self.likelihood.data
        cdef Py_ssize_t j, first, n = data.n_params
        whitening.to_params(data, self.search.best.theta, params)
        for j in range(triangle(n)):
            self.search.information[j] = -self.search.unit() * self.search.best.sums[1 + n + j]
        cholesky(n, self.search.information, 0, self.search.root)
        for j in range(n):
            first = whitening.jacobian_row(data, self.search.best.theta, j, self.search.spare)
            errors[j] = sqrt(inverse_form(n, self.search.root, self.search.spare, first))

    cdef void evaluate(
        self, const double* theta, const RowOutputs* view, Py_ssize_t sample
    ) noexcept nogil:
        cdef const Data* data = &self.likelihood.data
        cdef Py_ssize_t n = data.n_params, first = sample * data.n_rows
        cdef Sweep job = whole_sweep(data, theta, 2 if view.scores else 0)
        job.leaves, job.row_values = view.leaves + first, view.values + first
        if view.scores:
            job.row_scores, job.sums = view.scores + first * n, self.search.trial.sums
        kernels.sweep(data, &job, self.search.space)
        if view.scores:
            unpack(n, job.sums + 1 + n, view.hessians + sample * n * n)

    cdef check_rows_stay(self):
        if self.weights is not None and not (np.asarray(self.weights) > 0).all():
            raise ValueError("Samples with weights of zero cannot be evaluated row by row.")

    def evaluate_at(self, const double[:, ::1] params not None, leaves):
        cdef Py_ssize_t sample, count = self.leaves.shape[0], n = self.likelihood.data.n_params
        cdef RowOutputs view = RowOutputs(NULL, NULL, NULL, NULL)
        if (params.shape[0], params.shape[1]) != (count, n):
            raise ValueError(f"The parameters need the shape {count, n}.")
        self.check_rows_stay()
        outputs = open_view(&view, leaves, count, self.leaves.shape[1], n, True)
        for values in outputs:
            values.fill(NAN)
        with nogil:
            for sample in range(count):
                self.load(sample)
                if self.likelihood.has_full_rank() and self.search.adopt(&params[sample, 0]):
                    if self.likelihood.has_heavy_tails:
                        self.search.reweigh()
                    self.evaluate(self.search.here.theta, &view, sample)
        return outputs

    def run(self, const double[::1] start, bint explore, list leaf_views, bint derivatives):
        cdef Py_ssize_t count = self.leaves.shape[0], size = self.leaves.shape[1], sample, v
        cdef Py_ssize_t n = self.likelihood.data.n_params, n_views = len(leaf_views)
        cdef const double* first_guess = self.likelihood.checked(start)
        if n_views:
            self.check_rows_stay()
        results = np.full((2, count, n), np.nan)
        counts = np.zeros((3, count), np.intp)
        cdef double[:, :, ::1] estimates = results
        cdef Py_ssize_t[:, ::1] tally = counts
        cdef unsigned char[::1] memory = np.zeros((n_views + 1) * sizeof(RowOutputs), np.uint8)
        cdef RowOutputs* views = <RowOutputs*> &memory[0]
        outputs = [
            open_view(&views[v], leaf_views[v], count, size, n, derivatives) for v in range(n_views)
        ]
        with nogil:
            for sample in range(count):
                self.search.evaluations = self.search.iterations = 0
                tally[0, sample] = (
                    self.fit(first_guess, explore) if self.load(sample) else NOT_IDENTIFIED
                )
                tally[1, sample], tally[2, sample] = self.search.evaluations, self.search.iterations
                if tally[0, sample] == CONVERGED:
                    self.report(&estimates[0, sample, 0], &estimates[1, sample, 0])
                    for v in range(n_views):
                        self.evaluate(self.search.best.theta, &views[v], sample)
        return results, counts, outputs


cdef void copy_leaves(const uint64_t[:, :] leaves, Py_ssize_t sample, uint64_t* out) noexcept nogil:
    cdef Py_ssize_t i
    if leaves.strides[1] == sizeof(uint64_t) and leaves.shape[1]:
        memcpy(out, &leaves[sample, 0], leaves.shape[1] * sizeof(uint64_t))
    else:
        for i in range(leaves.shape[1]):
            out[i] = leaves[sample, i]


cdef tuple open_view(
    RowOutputs* view, const uint64_t[:, ::1] leaves, count, size, n, bint derivatives
):
    if leaves is None or (leaves.shape[0], leaves.shape[1]) != (count, size):
        raise ValueError("A view needs one set of leaves for each row of each sample.")
    arrays = np.empty((count, size)), None, None
    cdef double[:, ::1] values = arrays[0]
    cdef double[:, :, ::1] scores, hessians
    view.leaves, view.values = &leaves[0, 0], &values[0, 0]
    if derivatives:
        arrays = arrays[0], np.empty((count, n, size)), np.empty((count, n, n))
        scores, hessians = arrays[1:]
        view.scores, view.hessians = &scores[0, 0, 0], &hessians[0, 0, 0]
    return arrays
