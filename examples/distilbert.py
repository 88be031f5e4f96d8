"""Convert a pretrained sentiment classifier, and compare its labels with TensorFlow's.

pip install tf-keras 'transformers<5'
python examples/distilbert.py build/distilbert

It downloads 270 MB. With no GPU, the engine runs in the network interpreter.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

os.environ.update(TF_USE_LEGACY_KERAS="1", USE_TORCH="0")

import transformers

import passes
from passes.testing import InterpreterBackend

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUBJECTS = ["The film", "Her second novel", "Dinner at the harbour", "This update"]
VERDICTS = [
    "was a delight.",
    "wasted my evening.",
    "is not bad at all.",
    "could have been better.",
    "is fine, I suppose.",
]
SENTENCES = [" ".join(pair) for pair in itertools.product(SUBJECTS, VERDICTS)]

folder = Path(sys.argv[1])
model = transformers.TFAutoModelForSequenceClassification.from_pretrained(NAME)
model.save_pretrained(folder, saved_model=True)
command = ["trt", folder / "saved_model/1", "-o", folder / "fast", "--precision", "fp16", "--force"]
subprocess.run([sys.executable, "-m", "passes", *command], check=True)

tokens = dict(transformers.AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="np"))
backend = None if Path("/dev/nvidiactl").exists() else InterpreterBackend()
served = passes.trt.load(folder / "fast", strict=True, backend=backend)
got, want = served.signatures["serving_default"](**tokens)["logits"], model(tokens).logits.numpy()

for sentence, label in zip(SENTENCES, got.argmax(1)):
    print(f"{model.config.id2label[label]:9} {sentence}")
agreeing = int((got.argmax(1) == want.argmax(1)).sum())
print(f"{agreeing} of {len(SENTENCES)} labels are TensorFlow's; logits differ by {abs(got - want).max():.3f}")
print(served.statistics)
sys.exit(agreeing != len(SENTENCES))
