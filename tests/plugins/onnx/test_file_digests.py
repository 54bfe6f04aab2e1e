import hashlib
import os

import numpy as np

from tirjit.plugins.onnx import file_digests


def test_a_digest_is_remembered_until_the_contents_change(tmp_path, monkeypatch):
    def digest():
        with path.open("rb") as file:
            return file_digests.file_digest(file)

    (path := tmp_path / "model").write_bytes(np.random.default_rng(0).bytes((4 << 20) + 13))
    first, status = hashlib.sha256(path.read_bytes()).hexdigest(), path.stat()
    assert digest() == first
    with monkeypatch.context() as patch:
        patch.setattr(file_digests, "hashlib", None)
        assert digest() == first
    for place in (5, -1):
        np.memmap(path, np.uint8, "r+")[place] ^= 1
        with monkeypatch.context() as patch:  # As when the write leaves the times as they were.
            patch.setattr(os, "fstat", lambda descriptor: status)
            assert digest() == hashlib.sha256(path.read_bytes()).hexdigest() != first
