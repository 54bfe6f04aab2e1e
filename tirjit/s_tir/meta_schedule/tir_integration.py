"""`tirjit.meta_schedule.tir_integration`, under its newer name."""

from ...meta_schedule.tir_integration import compile_tir, tune_tir

__all__ = ["compile_tir", "tune_tir"]
