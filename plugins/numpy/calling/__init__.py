"""From a call to a result.

`dispatch` looks for a `variant` whose guards hold, or has `tracing` make one. `outputs` says how
its result is built, and `steps` runs both that and the guards. If some of the function must be
handed back, `partition` runs the rest as kernels, between the pieces that `host` gives Python.
`njit` serves calls from Numba's code, and `report` watches a call for `explain`.
"""
