"""Reasoning about integer expressions."""
