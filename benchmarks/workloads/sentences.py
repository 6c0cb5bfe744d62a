"""Labelled sentences, `sst2.tsv`, or random words in their place."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.workloads import hub
from benchmarks.workloads.workload import Evaluation, Inputs, full_batches

CALIBRATION_ROWS = 64
RANDOM_SENTENCES = 872
RANDOM_WORD_COUNTS = (4, 40)


class Sentences:
    """Batches of `(tokens, mask)`: padded or cut to `length`, or else at their natural lengths."""

    def __init__(self, model_name: str, data: Path | None, batch: int, length: int | None) -> None:
        self._tokenizer = hub.pretrained("AutoTokenizer", model_name)
        self._batch = batch
        self._length = length
        self._labels: list[int] = []
        if data:
            rows = [row.split("\t") for row in (data / "sst2.tsv").read_text("utf-8").splitlines()]
            self.texts = [text for text, _ in rows]
            self._labels = [int(label) for _, label in rows]
        else:
            self.texts = self._random_texts()

    def calibration(self) -> list[Inputs]:
        return self.batches(self.texts[:CALIBRATION_ROWS])

    def evaluation(self, labelled: bool) -> Evaluation | None:
        if not self._labels:
            return None
        texts = self.texts[CALIBRATION_ROWS:]
        labels = torch.tensor(self._labels[CALIBRATION_ROWS:]) if labelled else None
        return Evaluation(lambda: self.batches(texts), len(texts), labels)

    def batches(self, texts: Sequence[str]) -> list[Inputs]:
        return [self._encode(group) for group in full_batches(texts, self._batch)]

    def _encode(self, texts: list[str]) -> Inputs:
        encoding = self._tokenizer(
            texts,
            padding="max_length" if self._length else "longest",
            max_length=self._length,
            truncation=True,
            return_tensors="pt",
        )
        return encoding["input_ids"], encoding["attention_mask"]

    def _random_texts(self) -> list[str]:
        words = sorted(word for word in self._tokenizer.get_vocab() if word.isalpha())
        generator = random.Random(0)
        return [
            " ".join(generator.choices(words, k=generator.randint(*RANDOM_WORD_COUNTS)))
            for _ in range(RANDOM_SENTENCES)
        ]
