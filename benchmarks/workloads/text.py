"""Hugging Face text encoders."""

from pathlib import Path

from torch import nn

from benchmarks.workloads import hub, models
from benchmarks.workloads.sentences import Sentences
from benchmarks.workloads.workload import Inputs, Workload


def embedding(name: str, tokens: int = 128, *, data: Path | None, batch: int = 1) -> Workload:
    """Timed on passages that fill all `tokens`, which leaves no padding for an engine to skip."""
    sentences = Sentences(name, data, batch, tokens)
    passages = [" ".join(sentences.texts[row : row + tokens]) for row in range(batch)]
    return _workload(_embedder(name), sentences, sentences.batches(passages), labelled=False)


def corpus_embedding(name: str, *, data: Path | None, batch: int = 1) -> Workload:
    """Timed on one pass over all the sentences, in order and at their natural lengths."""
    sentences = Sentences(name, data, batch, length=None)
    return _workload(_embedder(name), sentences, sentences.batches(sentences.texts), labelled=False)


def sentiment(name: str, tokens: int, *, data: Path | None, batch: int = 1) -> Workload:
    """Timed on sentences of the median length, padded to `tokens`."""
    sentences = Sentences(name, data, batch, tokens)
    model = models.TextLogits(hub.pretrained("AutoModelForSequenceClassification", name))
    longer_half = sorted(sentences.texts, key=len)[len(sentences.texts) // 2 :]
    return _workload(model, sentences, sentences.batches(longer_half[:batch]), labelled=True)


def _embedder(name: str) -> nn.Module:
    return models.MeanPooled(hub.pretrained("AutoModel", name))


def _workload(
    model: nn.Module, sentences: Sentences, calls: list[Inputs], labelled: bool
) -> Workload:
    evaluation = sentences.evaluation(labelled)
    return Workload(model.eval(), calls, sentences.calibration(), evaluation, "transformer")
