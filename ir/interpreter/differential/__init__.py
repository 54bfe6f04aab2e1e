"""Differential testing: running two forms of a program on the same inputs, and comparing them."""
