# The probabilities of a family's leaves, and draws from them.

cdef void tape_chances(const Form* form, const Tile* tile, Row* out) noexcept nogil:
    cdef Player player = play(&form.chances, tile, 0)
    cdef Played* results = player.played + form.chances.n_steps - form.n_leaves
    cdef int leaf
    for leaf in range(form.n_leaves):
        memcpy(out[leaf], results[leaf].value, tile.n * sizeof(real))


cdef void chances(const Form* form, Tile* tile, Row* out) noexcept nogil:
    """The probability of each leaf."""
    cdef Py_ssize_t i, leaf, n = tile.n
    if form.kind == BINARY:
        split_chance(form.link, n, tile.index[0], out)
    elif form.kind == CRISIS:
        crisis_chances(form.link, tile, out)
    elif form.kind == TAPE:
        tape_chances(form, tile, out)
    else:
        for leaf in range(form.n_leaves):
            for i in range(n):
                tile.leaves[i] = 1ULL << leaf
            evaluate_leaves(form, tile)
            for i in range(n):
                out[leaf][i] = exp_of_negative(tile.value[i])


cdef void draw(
    int n, Row* chances, int n_leaves, const real* uniforms, Py_ssize_t* leaves
) noexcept nogil:
    """The number of the leaf at which each row's cumulative probability passes its uniform."""
    cdef Row cumulative
    cdef Py_ssize_t i, leaf
    for i in range(n):
        cumulative[i] = chances[0][i]
        leaves[i] = uniforms[i] >= cumulative[i]
    for leaf in range(1, n_leaves - 1):
        for i in range(n):
            cumulative[i] += chances[leaf][i]
            leaves[i] += uniforms[i] >= cumulative[i]
