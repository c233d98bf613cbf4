import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep tests away from the user's data and cache. Parallel test workers share one cache."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRENS_CACHE", str(base / "cache"))
        patch.setenv("FAIRENS_DATA", str(base / "data"))
        patch.delenv("FAIRENS_FIGURES", raising=False)
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """The data sets and reference scores that the project may not redistribute."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs data that is not redistributed, in ../shared")
    return folder


@pytest.fixture(scope="session")
def resnet():
    """timm's ResNet18 from the hub, without its last layer."""
    timm, hub = pytest.importorskip("timm"), pytest.importorskip("huggingface_hub")
    name = "timm/resnet18.a1_in1k"
    try:
        hub.hf_hub_download(name, "model.safetensors")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    return timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
