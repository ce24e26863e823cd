"""Settings that TensorFlow reads once, as it is imported, and the fixtures that several files share."""

import os

import pytest

import graphxform as gx

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its kernels round differently from one graph to the next
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def sabotage(monkeypatch):
    """Makes gx.transform end with an edit: always, or only for pipelines that contain `only`."""
    transform = gx.transform

    def install(edit, only=""):
        def sabotaged(module, pipeline, **names):
            report = transform(module, pipeline, **names)
            if only in pipeline and len(module.graph):
                edit(module)
            return report

        monkeypatch.setattr(gx, "transform", sabotaged)

    return install
