"""The graph builder, which front ends build Relax functions with, and `nn` on top of it."""
