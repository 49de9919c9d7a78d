"""What the plug-ins' recordings share. No server is needed."""

import os

import numpy
import pytest
import torch

from moejit._serving.recording import ServerRecording

LAYERS = 3


@pytest.fixture
def stage():
    return torch.zeros(8, LAYERS, 1, dtype=torch.int32)


@pytest.fixture
def recording(stage, recordings, monkeypatch):
    monkeypatch.setattr(ServerRecording, "CAPACITY", 5)
    recording = ServerRecording(stage, 1, 2)
    recording.start()
    return recording


@pytest.fixture
def file(recordings):
    return recordings / "routing-dp1-pp2.npy"


def step(recording, stage, ids):
    """The middle layer is dense, and the last one routes to the first one's ids plus 10."""
    recording.begin_step(len(ids))
    stage[: len(ids), 0, 0] = torch.tensor(ids)
    stage[: len(ids), 2, 0] = torch.tensor(ids) + 10
    recording.end_step()


def saved(file):
    return numpy.load(file).flatten().tolist()


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([[1], [2, 3]], [1, 2, 3]),
        ([[1, 2, 3], [4, 5, 6, 7]], [3, 4, 5, 6, 7]),
        ([[9], [1, 2, 3, 4, 5, 6, 7]], [1, 2, 3, 4, 5]),
    ],
)
def test_the_latest_tokens_are_saved_layer_by_layer(steps, kept, recording, stage, file):
    for ids in steps:
        step(recording, stage, ids)
    recording.save()
    assert saved(file) == kept + [expert + 10 for expert in kept]
    assert os.listdir(file.parent) == [file.name]


def test_it_saves_now_and_then(recording, stage, file, monkeypatch):
    step(recording, stage, [1])
    assert not file.exists()
    monkeypatch.setattr("time.monotonic", lambda: 1e12)
    step(recording, stage, [2])
    step(recording, stage, [3])
    assert saved(file) == [1, 2, 11, 12]


def test_a_failed_save_is_logged_and_tried_again(recording, stage, file, log):
    step(recording, stage, [1])
    file.mkdir()
    recording.save()
    assert f"moejit cannot save {file}" in log.text
    file.rmdir()
    recording.save()
    assert saved(file) == [1, 11]


def test_silent_routers_give_a_warning_and_no_file(recording, file, log):
    recording.begin_step(2)
    recording.end_step()
    recording.save()
    assert "no router has reported" in log.text and not file.exists()
