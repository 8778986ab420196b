"""JAX programs, run without rounding: in fractions, or in intervals that hold the true value."""
