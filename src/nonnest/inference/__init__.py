"""A fit, and what follows from it: errors, tests, intervals and effects."""
