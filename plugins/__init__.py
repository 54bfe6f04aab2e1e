"""Find the parts of the compiler, and assemble them."""
