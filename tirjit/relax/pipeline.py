"""Named series of Relax passes."""

from ..passes.graph.pipelines import get_pipeline, register_pipeline, zero_pipeline

__all__ = ["get_pipeline", "register_pipeline", "zero_pipeline"]
