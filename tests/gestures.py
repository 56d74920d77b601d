"""Rendered hands on arms, among clutter. Some wear gloves, and some are blurred and point anywhere."""

import json

import cv2
import numpy as np

SIDE = 128


def render(seed, odd=True):
    """A BGR picture, and its hand's box. Without `odd`, every hand is bare, sharp and nearly upright."""
    random = np.random.default_rng(seed)
    picture = cv2.resize(random.integers((90, 70, 20), (200, 170, 90), (3, 3, 3)).astype(np.uint8), (SIDE, SIDE))
    for ends in random.integers(0, SIDE, (8, 2, 2)).tolist():
        cv2.line(picture, *ends, random.integers(0, (255, 255, 90)).tolist(), int(random.integers(1, 7)))
    gloved, blurred = (odd and seed % 4 == kind for kind in (2, 3))
    angle, size = random.uniform(-1, 1) * (np.pi if blurred else 0.2), random.uniform(12, 17)
    turn = size * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre, (hand, arm) = random.uniform(0.35, 0.65, 2) * SIDE, np.zeros((2, SIDE, SIDE), np.uint8)

    def limb(mask, end, width):
        cv2.line(mask, *(centre + np.array([(0, 0), end]) @ turn).astype(int).tolist(), 1, round(width * size))

    limb(arm, (0, 3), 1.1)
    limb(hand, (0, 0.2), 1.8)
    for spread in np.array([-1.2, -0.5, -0.1, 0.3, 0.75]) + random.normal(0, 0.05, 5):
        limb(hand, np.array([np.sin(spread), -np.cos(spread)]) * (1.3 if blurred else 2), 0.25)
    picture[(hand | arm) > 0] = (60, 200, 60) if gloved else np.array([120, 150, 215]) * random.uniform(0.85, 1.1)
    picture = cv2.GaussianBlur(picture, (0, 0), 3 if blurred else 0.6) + random.normal(0, 3, picture.shape)
    left, top, width, height = cv2.boundingRect(hand)
    return picture.clip(0, 255).astype(np.uint8), np.array([left, top, left + width, top + height])


def write(folder, seeds, odd=False):
    folder.mkdir(parents=True)
    images, boxes = [], []
    for seed in seeds:
        picture, box = render(seed, odd)
        cv2.imwrite(str(folder / f"{seed}.png"), picture)
        images.append({"id": seed, "file_name": f"{seed}.png", "width": SIDE, "height": SIDE})
        boxes.append({"image_id": seed, "category_id": 1, "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]})
    labels = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "hand"}]}
    (folder / "instances.json").write_text(json.dumps(labels))
