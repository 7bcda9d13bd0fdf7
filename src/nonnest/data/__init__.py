"""Arrays, frames and formulas, checked and turned into matrices."""
