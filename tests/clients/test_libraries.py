"""Real libraries give the same results through `tirjit.onnx.install()` as on ONNX Runtime.

They download models, so run them by name: `pytest tests/clients`. One whose library is not
installed is skipped.
"""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

RUNNER = """
import sys
import numpy as np

is_ours = sys.argv[1] == "ours"
if is_ours:
    import tirjit.onnx

    tirjit.onnx.install()
{script}
assert type(session).__module__.startswith("tirjit" if is_ours else "onnxruntime")
np.save(sys.argv[1], result)
"""
MINILM = """
from huggingface_hub import snapshot_download

folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"])
texts = ["A cat sat.", "The compiler fuses loops, and then it vectorizes them.", "Yes"]
"""


def needs(*libraries):
    missing = [name for name in libraries if not find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {', '.join(missing)}")


def compare(script, folder, tolerance=1e-4):
    """The script leaves a `session` that it has used, and its `result`."""
    (folder / "client.py").write_text(RUNNER.format(script=script))
    for runtime in ("theirs", "ours"):
        subprocess.run([sys.executable, "client.py", runtime], cwd=folder, check=True)
    ours, theirs = np.load(folder / "ours.npy"), np.load(folder / "theirs.npy")
    assert theirs.any()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False, strict=True)


FASTEMBED = """
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

name = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(
    name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx"
)
model = TextEmbedding(name, cache_dir="cache", specific_model_path=folder, threads=1)
result, session = list(model.embed(texts, batch_size=2)), model.model.model
"""


@needs("fastembed")
def test_fastembed(tmp_path):
    compare(MINILM + FASTEMBED, tmp_path)


SENTENCE_TRANSFORMERS = """
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
result, session = model.encode(texts, batch_size=2), model[0].auto_model.session
model[0].auto_model.use_io_binding = True
assert np.array_equal(model.encode(texts, batch_size=2), result)
"""


@needs("sentence_transformers", "optimum")
def test_sentence_transformers_with_and_without_binding(tmp_path):
    compare(MINILM + SENTENCE_TRANSFORMERS, tmp_path)


GENERATION = """
import torch
from optimum.onnxruntime import ORTModelForSeq2SeqLM

if not is_ours:
    from optimum.exporters.onnx import onnx_export_from_model
    from transformers import T5Config, T5ForConditionalGeneration

    torch.manual_seed(0)
    sizes = dict(vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4)
    tiny = T5ForConditionalGeneration(T5Config(**sizes, decoder_start_token_id=0)).eval()
    onnx_export_from_model(tiny, "t5", task="text2text-generation-with-past", do_validation=False)

model = ORTModelForSeq2SeqLM.from_pretrained("t5", use_merged=True)
session, result = model.decoder.session, []
for length, binds in ((5, False), (9, False), (3, True), (12, True)):
    model.use_io_binding = binds
    prompt = torch.arange(2, 2 + length)[None]
    made = model.generate(
        prompt, min_new_tokens=4, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
    )
    result.append(torch.stack(made.logits).numpy())
if is_ours:
    assert len(session._variants._kept) <= 2, list(session._variants._kept)
"""


@needs("optimum")
def test_optimum_generates_with_a_merged_decoder(tmp_path):
    compare(GENERATION, tmp_path)


PIPER = """
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + e) for e in ("", ".json")))
without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
chunks = voice.synthesize("Hello there. This is a test.", without_noise)
result, session = np.concatenate([each.audio_float_array for each in chunks]), voice.session
"""


@needs("piper")
def test_piper(tmp_path):
    compare(PIPER, tmp_path, tolerance=5e-3)
