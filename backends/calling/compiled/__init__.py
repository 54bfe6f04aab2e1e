"""The call path in machine code, written with the intrinsics that kernels use.

Python never runs the functions of `launch` and `shortcut`: `builtins.compile_method` compiles them.
A Python object is a pointer to int64 fields there, which `layouts` names.
"""
