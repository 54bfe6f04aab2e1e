"""The three facts that are cached for each block."""
