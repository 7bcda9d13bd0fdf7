"""The statistical tests, one to a file. `nonnest.comparison.registry` lists them."""
