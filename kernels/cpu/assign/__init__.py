"""The assignment step: screens that rule centres out, and the exact recheck of the rest.

Kernels take their rows in `blocks`: an int64 line of (problem, first row, row count, own index) for
each. `centers` is float64 with zeros to pad d, and `active` says which problems still run.
"""
