"""Families: the maps from a row's linear indices and outcome to its log-likelihood."""

import numpy as np

from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from nonnest._core.layout cimport *
from nonnest._core.space cimport free_rows, require_rows
from nonnest._core.steps cimport *

cdef const Kernels* kernels = active_kernels()

MAX_INDICES = 256
MAX_LEAVES = 64
LINKS = {"probit": PROBIT, "logit": LOGIT}
TRANSFORMS = {
    "identity": IDENTITY, "correlation": CORRELATION, "positive": POSITIVE, "increasing": INCREASING
}
# The code of each operation, and how many earlier steps it reads.
OPERATIONS = {
    "index": (INDEX, 0),
    "constant": (CONSTANT, 0),
    "add": (ADD, 2),
    "subtract": (SUBTRACT, 2),
    "multiply": (MULTIPLY, 2),
    "exp": (EXP, 1),
    "rsqrt": (RSQRT, 1),
    "cdf": (CDF, 1),
    "move": (MOVE, 1),
}
SHAPES = {BINARY: (1, 2), SELECTION: (3, 3), CRISIS: (4, 3)}


cdef Step read_step(step, int position, int n_indices) except *:
    cdef Step read = Step(CONSTANT, 0, 0, 0, 0, 0)
    read.operation, n_inputs = OPERATIONS[step[0]]
    if read.operation == CONSTANT:
        read.constant = step[1]
        return read
    read.a, read.b = step[1], step[2] if n_inputs == 2 else 0
    if read.operation == MOVE:
        read.first_leaves, read.second_leaves = step[2:]
    limit = position if n_inputs else n_indices
    if not (0 <= read.a < limit and 0 <= read.b < limit):
        raise ValueError(f"Step {position}, {step}, reads something that does not exist yet.")
    return read


cdef class Family:
    """Made by `binary`, `selection`, `crisis` or `from_tape`."""

    def __cinit__(self, Kind kind, str link, steps=(), int n_indices=0, int n_leaves=0,
                  transforms=(), int n_responses=0):
        self.recipe = kind, link, tuple(steps), n_indices, n_leaves, tuple(transforms), n_responses
        if kind != TAPE:
            n_indices, n_leaves = SHAPES[kind]
        elif not (steps and 0 <= n_indices <= MAX_INDICES and 1 < n_leaves <= MAX_LEAVES):
            raise ValueError(
                f"A tape needs steps, at most {MAX_INDICES} indices and {MAX_LEAVES} leaves."
            )
        cdef Step* tape = <Step*> calloc(len(steps) + 1, sizeof(Step))
        if tape == NULL:
            raise MemoryError()
        self.form.steps = tape
        self.transforms = tuple(transforms) or ("identity",) * n_indices
        for position in range(n_indices):
            self.transform_codes[position] = TRANSFORMS[self.transforms[position]]
        self.form = Form(
            kind, LINKS[link], n_indices, n_leaves, len(steps), tape, &self.transform_codes[0],
            n_responses,
        )
        for position in range(self.form.n_steps):
            tape[position] = read_step(steps[position], position, n_indices)

    def __dealloc__(self):
        free(<void*> self.form.steps)

    def __reduce__(self):
        return Family, self.recipe

    @staticmethod
    def binary(link):
        """One index; leaves 0 and 1."""
        return Family(BINARY, link)

    @staticmethod
    def selection():
        """The indices of selection and of the outcome, then atanh(rho); leaves 0, 1 and 2."""
        return Family(SELECTION, "probit", transforms=("identity", "identity", "correlation"))

    @staticmethod
    def crisis(link):
        """The paper's game with agent errors: u11, u13, u14 and u24; leaves 0, 1 and 2."""
        return Family(CRISIS, link)

    @staticmethod
    def from_tape(steps, n_indices, n_leaves, link):
        """The family whose log-likelihood is the last of `steps`.

        A step names an operation and the positions of the earlier steps that it reads:
        ("index", k), ("constant", value), ("add", a, b), ("subtract", a, b), ("multiply", a, b),
        ("exp", a), ("rsqrt", a), ("cdf", a) or ("move", a, first_leaves, second_leaves). A move is
        log F(a) at a leaf among second_leaves, log F(-a) among first_leaves, and otherwise zero.
        """
        return Family(TAPE, link, steps, n_indices, n_leaves)

    @property
    def key(self):
        """Equal for two families only if they compute the same likelihood."""
        return self.recipe

    @property
    def n_responses(self):
        return self.form.n_responses

    @property
    def link(self):
        return self.recipe[1]

    @property
    def is_concave(self):
        return self.form.kind == BINARY

    @property
    def n_indices(self):
        return self.form.n_indices

    @property
    def n_leaves(self):
        return self.form.n_leaves

    cdef int check_leaves(self, const uint64_t[:] leaves, Py_ssize_t n_rows) except -1:
        cdef uint64_t every = ~0ULL >> (64 - self.form.n_leaves)
        cdef bint bad = leaves.shape[0] != n_rows
        cdef Py_ssize_t i
        for i in range(leaves.shape[0]):
            bad |= leaves[i] - 1 >= every
        if bad:
            raise ValueError(f"Each of the {n_rows} rows needs a non-empty set of leaves.")
        return 0

    def derivatives(self, const double[:, :] indices not None, const uint64_t[:] leaves not None,
                    int order):
        """Log-likelihoods (n,) and, up to `order`, derivatives (K, n) and (K, K, n) in indices."""
        cdef Py_ssize_t n_rows = indices.shape[1], number, row, i, j, k, size = self.form.n_indices
        check_shape(&self.form, indices, order)
        self.check_leaves(leaves, n_rows)
        value = np.empty(n_rows)
        first = np.empty((size if order >= 1 else 0, n_rows))
        second = np.empty((size if order >= 2 else 0, size, n_rows))
        cdef double[::1] values = value
        cdef double[:, ::1] firsts = first
        cdef double[:, :, ::1] seconds = second
        cdef Row* space = require_rows(rows_for_tile(&self.form, order))
        cdef Tile tile = open_tile(&self.form, order, space)
        cdef size_t length
        with nogil:
            for number in range(count_tiles(n_rows)):
                row, length = number * TILE, load_indices(indices, number, &tile)
                for i in range(tile.n):
                    tile.leaves[i] = leaves[min(row + i, n_rows - 1)]
                kernels.evaluate(&self.form, &tile)
                length *= sizeof(double)
                memcpy(&values[row], tile.value, length)
                for j in range(firsts.shape[0]):
                    memcpy(&firsts[j, row], tile.first[j], length)
                for j in range(seconds.shape[0]):
                    for k in range(j + 1):
                        memcpy(&seconds[j, k, row], tile.second[triangle(j) + k], length)
                        memcpy(&seconds[k, j, row], tile.second[triangle(j) + k], length)
        free_rows(space)
        return value, first if order >= 1 else None, second if order >= 2 else None

    def probabilities(self, const double[:, :] indices not None):
        """The probability of each leaf in each row, (n_leaves, n)."""
        cdef Py_ssize_t number, leaf, length, n_leaves = self.form.n_leaves
        check_shape(&self.form, indices, 0)
        result = np.empty((n_leaves, indices.shape[1]))
        cdef double[:, ::1] out = result
        cdef Row* space = require_rows(n_leaves + rows_for_tile(&self.form, 0))
        cdef Tile tile = open_tile(&self.form, 0, space + n_leaves)
        with nogil:
            for number in range(count_tiles(indices.shape[1])):
                length = load_indices(indices, number, &tile)
                kernels.chances(&self.form, &tile, space)
                for leaf in range(n_leaves):
                    memcpy(&out[leaf, number * TILE], space[leaf], length * sizeof(double))
        free_rows(space)
        return result

    def draw(self, const double[:, :] indices not None, const double[::1] uniforms not None):
        """The number of the leaf at which each row ends, from one uniform a row."""
        cdef Py_ssize_t number, row, length, n_leaves = self.form.n_leaves
        check_shape(&self.form, indices, 0)
        if uniforms.shape[0] != indices.shape[1]:
            raise ValueError(f"Each of the {indices.shape[1]} rows needs one uniform.")
        result = np.empty(indices.shape[1], np.intp)
        cdef Py_ssize_t[::1] drawn = result
        cdef Row* space = require_rows(n_leaves + rows_for_tile(&self.form, 0))
        cdef Tile tile = open_tile(&self.form, 0, space + n_leaves)
        with nogil:
            for number in range(count_tiles(indices.shape[1])):
                row, length = number * TILE, load_indices(indices, number, &tile)
                kernels.chances(&self.form, &tile, space)
                kernels.draw(length, space, n_leaves, &uniforms[row], &drawn[row])
        free_rows(space)
        return result


cdef int check_shape(const Form* form, const double[:, :] indices, int order) except -1:
    if indices.shape[0] != form.n_indices or not 0 <= order <= 2:
        raise ValueError(f"This family takes {form.n_indices} indices and an order up to 2.")
    return 0


cdef int load_indices(const double[:, :] indices, Py_ssize_t number, Tile* tile) noexcept nogil:
    cdef int k, n = rows_in_tile(indices.shape[1], number)
    tile.n = padded(n)
    for k in range(indices.shape[0]):
        copy_padded(<const char*> &indices[k, number * TILE], indices.strides[1], n, tile.index[k])
    return n
