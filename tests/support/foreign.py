"""Tensors of another library, which offer DLPack and nothing else."""

import tirjit

__all__ = ["Foreign", "OldForeign"]


class Foreign:
    def __init__(self, array):
        self._tensor = tirjit.nd.from_dlpack(array)

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class OldForeign(Foreign):
    """Speaks the protocol as it was before it had versions."""

    def __dlpack__(self, stream=None):
        return self._tensor.__dlpack__()
