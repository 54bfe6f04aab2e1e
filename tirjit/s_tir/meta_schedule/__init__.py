"""The tuner under TVM's newer names."""

from ...meta_schedule import Database, RecordWarning, compile_tir, tune_tir
from . import database, space_generator, tir_integration

__all__ = [
    "Database",
    "RecordWarning",
    "compile_tir",
    "database",
    "space_generator",
    "tir_integration",
    "tune_tir",
]
