published:
  # torchvision's first count leaves out the 53,120 gains and biases of its frozen norms.
  - {arch: mask_rcnn, classes: 90, parameters: 44454513}
  - {arch: mask_rcnn-v2, classes: 90, parameters: 46359409}
# The pictures have no masks, so it learns the ellipse inside each box.
small: {arch: mask_rcnn-lite, size: 128, steps: 80, config: {backbone: edgenet, width: 32, hidden: 64, samples: 32}}
host: region
reference: torchvision
checkpoint: null
