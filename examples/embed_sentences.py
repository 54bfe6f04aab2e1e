"""Embed sentences with MiniLM, and rank them by their likeness to the first.

    pip install ".[onnx]" huggingface_hub "tokenizers>=1"
    python examples/embed_sentences.py "How do I bake bread?" "Knead the dough." "Stocks fell."

The first run downloads the model (90 MB) and compiles it. Later ones load it from the cache.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import tirjit.onnx as ort  # In place of `import onnxruntime as ort`.

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat is sleeping on the sofa.",
    "The stock market fell sharply on Monday.",
    "A kitten naps on the couch.",
    "Compilers turn programs into machine code.",
    "The dog is resting on the carpet.",
]


def embed(sentences: list[str]) -> np.ndarray:
    """Give a unit vector for each sentence: the mean of its tokens' vectors."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = Padding()  # To the longest sentence, since any length runs.
    encoded = tokenizer.compile().encode_batch(sentences)
    tokens = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)

    session = ort.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    (states,) = session.run(["last_hidden_state"], feed)

    sums = (states * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    sentences = sys.argv[1:] or SENTENCES
    vectors = embed(sentences)
    for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{likeness:5.2f}  {sentence}")
