"""The tuner under TVM's names."""

from ..plugins.tuning.records import RecordWarning
from . import database, space_generator, tir_integration
from .database import Database
from .tir_integration import compile_tir, tune_tir

__all__ = [
    "Database",
    "RecordWarning",
    "compile_tir",
    "database",
    "space_generator",
    "tir_integration",
    "tune_tir",
]
