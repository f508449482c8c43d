"""A sentence-embedding model, run by onnxruntime. Imported only under --embeddings."""

import hashlib
from pathlib import Path

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_MOST_TOKENS = 128


class Encoder:
    """Pools by the mean of the tokens, unless the model gives one vector itself."""

    def __init__(self, model_file: Path, tokenizer_file: Path) -> None:
        self.fingerprint = b"".join(map(_digest, (model_file, tokenizer_file)))
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores are for the calls, and for the database.
        options.log_severity_level = 4  # Failures are raised too.
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        self.dimensions = len(self.encode("table"))

    def encode(self, text: str) -> Vectors:
        """Of length 1. Texts go one by one, since in a quantized model each would depend on the rest of its batch."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run([self._output], {name: given[name] for name in self._inputs})[0][0]
        vector: Vectors = output.mean(axis=0) if output.ndim > 1 else output
        return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
