"""Scoring detections against labels, by the rules of COCO, PASCAL VOC and Open Images."""
