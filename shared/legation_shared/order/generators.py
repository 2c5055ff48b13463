"""The global random generators of Python, NumPy and PyTorch."""

import importlib.abc
import importlib.util
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_TORCH_STATE_BYTES = 5056
_TWISTER_WORDS = 624  # in the state of a Mersenne Twister
_TORCH_WORDS = slice(3, 3 + _TWISTER_WORDS)  # where PyTorch's state, read as 64-bit words, holds those


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    _when_torch_is_there(lambda torch: torch.manual_seed(seed))


def seed_globals_secretly(secret: bytes) -> None:
    """Fills the generators' whole states. The usual calls keep 32 bits of a seed, few enough to try them all."""
    bits = np.random.SeedSequence(int.from_bytes(secret)).generate_state(_TWISTER_WORDS + 18)
    for_twister, others = np.split(bits, [_TWISTER_WORDS])
    for_python, for_numpy, for_torch = np.split(others, [8, 16])

    def seed_torch(torch: Any) -> None:
        torch.manual_seed(int.from_bytes(for_torch.tobytes()))  # also for GPUs, whose generators keep all 64 bits
        state = torch.get_rng_state()
        if len(state) != _TORCH_STATE_BYTES:
            raise RuntimeError(f"The generator of PyTorch {torch.__version__} has an unknown form. Upgrade Legation.")
        state.numpy().view(np.uint64)[_TORCH_WORDS] = for_twister
        torch.set_rng_state(state)

    random.seed(for_python.tobytes())
    np.random.seed(for_numpy)
    _when_torch_is_there(seed_torch)


class _TorchWatcher(importlib.abc.MetaPathFinder):
    """Calls `action` as soon as PyTorch has been imported, by whatever code."""

    action: Callable[[Any], object]
    _looking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "torch" or self._looking:
            return None
        self._looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._looking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                with preserved_globals():  # a later task finds it imported, and must draw the same
                    execute(module)
                self.action(module)

            spec.loader.exec_module = execute_and_seed
        return spec


_watcher = _TorchWatcher()


def _when_torch_is_there(action: Callable[[Any], object]) -> None:
    if torch := sys.modules.get("torch"):
        action(torch)
        return
    _watcher.action = action
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def _torch_generator() -> Any:
    """None until PyTorch has been imported."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def seed_sample(seed: int) -> None:
    """Seeds the CPU generators quickly, each differently, before one sample is read."""
    random.seed(seed)
    np.random.seed((seed * 0x9E3779B97F4A7C15 >> 32) % 2**32)
    if generator := _torch_generator():
        generator.manual_seed((seed * 0xBF58476D1CE4E5B9 >> 32) % 2**32)


class GeneratorStates:
    """The CPU generators as they are now."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy: Any = np.random.get_state()
        generator = _torch_generator()
        self._torch = generator.get_state() if generator else None

    def _values(self) -> tuple[Any, ...]:
        torch = None if self._torch is None else self._torch.numpy().tobytes()
        return self._python, self._numpy[1].tobytes(), self._numpy[2:], torch

    def have_moved(self) -> bool:
        return self._values() != GeneratorStates()._values()

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._torch is not None:
            _torch_generator().set_state(self._torch)


@contextmanager
def preserved_globals() -> Iterator[None]:
    """Puts the CPU generators back afterwards."""
    states = GeneratorStates()
    try:
        yield
    finally:
        states.restore()


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds the CPU generators for a while."""
    with preserved_globals():
        random.seed(seed)
        np.random.seed(seed)
        if generator := _torch_generator():
            generator.manual_seed(seed)
        yield
