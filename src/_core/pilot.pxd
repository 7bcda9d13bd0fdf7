from nonnest._core.newton cimport Newton


cdef class Pilot(Newton):
    cdef const double[::1] declared
    cdef double* shares
    cdef double* least_shares
    cdef double* row_information

    cdef void recentre(self) noexcept nogil
    cdef double curvature(self, int k) noexcept nogil
    cdef double least_curvature(self, int k) noexcept nogil
    cdef int choose_units(self) except -1 nogil
    cdef bint shrink_units(self) except -1 nogil
    cdef int start_from_constants(self) except -1 nogil
    cdef int fit_bulk(self) except -1 nogil
    cdef double usual_information(self, int k) noexcept nogil
    cdef bint reweigh(self) except -1 nogil
    cdef int find_outliers(self) except -1 nogil
    cdef bint adopt(self, const double* params) except -1 nogil
    cdef int calibrate(self, const double* params) except -1 nogil
