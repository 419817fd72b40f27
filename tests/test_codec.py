"""Packing nested data into bytes, and reading it back."""

import os
import tracemalloc

import numpy as np
import pytest

from sweeper import codec
from tests.conftest import write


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


def test_files_and_folders_come_back_with_their_modes_times_and_links(here):
    script = write("run/bin/go.sh", "echo hello")
    script.chmod(0o775)
    os.utime(script, (1000, 1234.5))
    (here / "run/empty").mkdir()
    (here / "run/data").symlink_to("/no/such/data")
    with (here / "state").open("w+b") as file:
        codec.write({"folder": here / "run", "step": np.arange(3), "file": script}, file)
        file.seek(0)
        back = codec.read(file, here / "back")
    copy = back["folder"] / "bin/go.sh"
    assert (back["file"].name, back["file"].read_text(), back["step"].tolist()) == ("go.sh", "echo hello", [0, 1, 2])
    assert (copy.stat().st_mode & 0o777, copy.stat().st_mtime) == (0o775, 1234.5)
    assert (back["folder"] / "empty").is_dir()
    assert str((back["folder"] / "data").readlink()) == "/no/such/data"


def test_writing_and_reading_hold_no_second_copy_in_memory(here):
    state = {"arrays": [np.ones(1_000_000) for _ in range(4)], "file": here / "large"}
    state["file"].write_bytes(bytes(32_000_000))
    with (here / "state").open("w+b") as file:
        tracemalloc.start()
        codec.write(state, file)
        writing = tracemalloc.get_traced_memory()[1]
        file.seek(0)
        codec.read(file, here / "back")
        reading = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert writing < 4_000_000
    assert reading < 32_000_000 + 4_000_000
