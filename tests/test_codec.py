"""Packing nested data into bytes, and reading it back."""

import numpy as np
import pytest

from sweeper import codec


def test_nested_values_come_back_as_they_went():
    value = {"a": [1, 2.5, None, "é"], 3: (True, b"\0\1"), "array": np.arange(6, dtype=np.int16).reshape(2, 3).T}
    back = codec.unpack(codec.pack(value))
    assert back.pop("array").tolist() == [[0, 3], [1, 4], [2, 5]]
    assert back == {"a": [1, 2.5, None, "é"], 3: (True, b"\0\1")}


@pytest.mark.integration
def test_tensors_keep_their_type_and_shape():
    import torch

    transposed = torch.ones(2, 3, dtype=torch.bfloat16).T
    for tensor in (torch.tensor(3.0), transposed, torch.zeros(0, 2), torch.tensor([True])):
        torch.testing.assert_close(codec.unpack(codec.pack(tensor)), tensor)


def test_nothing_is_pickled():
    for value in (object(), np.array([object()])):
        with pytest.raises(TypeError, match="cannot store"):
            codec.pack(value)


def test_any_changed_or_missing_byte_is_noticed():
    data = codec.pack({"x": np.arange(4)})
    for position in range(len(data)):
        flipped = bytearray(data)
        flipped[position] ^= 1
        for damaged in (data[:position], bytes(flipped)):
            with pytest.raises(codec.Damaged):
                codec.unpack(damaged)
