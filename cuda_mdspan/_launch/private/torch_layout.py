"""What torch's DLPack export leaves out: lazy signs, missing storage, and in old versions the stream."""

import ctypes
import sys
from typing import Any, NamedTuple

from cuda_mdspan._model.refusals import Refusal

_WORD = ctypes.sizeof(ctypes.c_uint64)
_IMPL_WORDS = 24  # The keys end a TensorImpl, whose length differs by a word or two between versions.


class LazyBits(NamedTuple):
    """Where a tensor's C++ object records a lazy conjugation or negation. Offsets count words."""

    impl_word: int
    keys_word: int
    mask: int


def refuse_unreadable(tensor: Any) -> None:
    """Refuses a tensor whose memory does not hold its values."""
    if tensor.is_conj():
        raise Refusal("conjugated")
    if tensor.is_neg():
        raise Refusal("negated")
    if "sparse" in str(tensor.layout):
        raise Refusal("sparse", tensor.layout)


def refuse_without_storage(tensor: Any, address: int) -> None:
    """Refuses a view of freed storage, or a wrapper subclass. Its address is its offset from null."""
    if tensor.numel() and address == tensor.storage_offset() * tensor.element_size():
        raise Refusal("null")


def current_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def find_lazy_bits() -> LazyBits | None:
    """Finds the two bits by comparing sample tensors, or returns None if the samples disagree.

    Reading them takes a few nanoseconds, where `is_conj()` and `is_neg()` take a tenth of a launch.
    """
    try:
        return _compare_samples(sys.modules["torch"])
    except Exception:  # The public methods serve wherever the layout is not the one expected.
        return None


def _compare_samples(torch: Any) -> LazyBits | None:
    z = torch.zeros(3, dtype=torch.complex64, device="cpu")
    samples = [z[:], z.conj(), z.conj().imag, z.imag, z, z.conj().conj(), z[1:].conj()]
    lazy = [sample.is_conj() or sample.is_neg() for sample in samples]
    impl_word = _words(id(z), torch.Tensor.__basicsize__ // _WORD).index(z._cdata)
    if any(_words(id(sample), impl_word + 1)[impl_word] != sample._cdata for sample in samples):
        return None
    for keys_word in range(_IMPL_WORDS):
        words = [_words(sample._cdata, keys_word + 1)[keys_word] for sample in samples]
        conjugated, negated = words[1] & ~words[0], words[2] & ~words[3]
        mask = conjugated | negated
        single = conjugated.bit_count() == negated.bit_count() == 1 and conjugated != negated
        # A pointer's bits can fit by chance, but then it differs between samples that are alike.
        alike = words[0] == words[3] == words[4] == words[5] and words[1] == words[6]
        if single and alike and [bool(word & mask) for word in words] == lazy:
            return LazyBits(impl_word, keys_word, mask)
    return None


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))
