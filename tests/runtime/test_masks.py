import numpy as np
import pytest

from edgewright.runtime import Detections


def blobs(count, size=(160, 120), seed=0):
    random = np.random.default_rng(seed)
    xyxy = np.sort(random.uniform(-0.1, 1.1, (count, 2, 2)).clip(0, 1), 1).reshape(-1, 4) * (size * 2)
    patches = random.random((count, 28, 28), np.float32)
    scores = np.linspace(0.9, 0.3, count, dtype=np.float32)
    landmarks = random.uniform(0, 100, (count, 5, 2)).astype(np.float32)
    return Detections(xyxy.astype(np.float32), scores, np.arange(count) % 2, ("a", "b"), landmarks, patches, size)


def test_masks_are_pasted_as_torchvision_pastes_them():
    torch = pytest.importorskip("torch")
    from torchvision.models.detection.roi_heads import paste_masks_in_image

    found = blobs(200)
    expected = paste_masks_in_image(torch.tensor(found.patches[:, None]), torch.tensor(found.xyxy), (120, 160))
    expected = expected[:, 0].numpy()
    assert found.masks.dtype == bool and found.masks.shape == expected.shape
    assert not ((found.masks != (expected > 0.5)) & (np.abs(expected - 0.5) > 1e-5)).any()
    assert found[:0].masks.shape == (0, 120, 160) and Detections.empty().masks is None
