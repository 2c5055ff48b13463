"""Softmax regression on 8×8 images."""

from typing import Any

import numpy as np

Weights = dict[str, Any]


def untrained() -> Weights:
    return {"w": np.zeros((64, 10), np.float32), "b": np.zeros(10, np.float32)}


def features(images: Any) -> Any:
    return images.reshape(len(images), -1).astype(np.float32) / 16


def step(weights: Weights, images: Any, labels: Any, lr: float = 0.5) -> None:
    """One step of gradient descent, in place."""
    x = features(images)
    scores = x @ weights["w"] + weights["b"]
    error = np.exp(scores - scores.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    weights["w"] -= lr * x.T @ error / len(labels)
    weights["b"] -= lr * error.mean(axis=0)


def accuracy(weights: Weights, data: Any) -> float:
    guesses = (((features(x) @ weights["w"] + weights["b"]).argmax(axis=1), y) for x, y in data.batches(256))
    return float(sum((guess == y).sum() for guess, y in guesses) / len(data))


def train(site: Any, weights: Weights, epochs: int = 1) -> Weights:
    for images, labels in site.data.batches(32, shuffle=True, epochs=epochs):
        step(weights, images, labels)
    return weights


def validate(site: Any, weights: Weights) -> dict[str, float]:
    return {"accuracy": accuracy(weights, site.data)}
