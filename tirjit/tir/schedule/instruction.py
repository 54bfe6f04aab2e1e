"""Recorded steps."""

from ...schedule.instruction import Instruction, InstructionKind

__all__ = ["Instruction", "InstructionKind"]
