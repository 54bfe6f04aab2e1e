"""What kernels call for threads and heap memory, with the intrinsics of `language`.

It is compiled and cached as a kernel is. `heap` stands alone. The pool of threads is in four parts:
`layout` has its records, `waking` starts threads and puts them to sleep, `roster` divides the
workers among the callers, and `pool` runs a parallel loop.
"""
