"""Change how a kernel runs, never what it computes."""
