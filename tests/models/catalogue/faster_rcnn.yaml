published:
  # torchvision's counts leave out the gains and biases of frozen norms: 53,120 in ResNet-50, and 24,400 in MobileNetV3.
  - {arch: faster_rcnn, classes: 90, parameters: 41808406}
  - {arch: faster_rcnn-v2, classes: 90, parameters: 43712278}
  - {arch: faster_rcnn-mobilenet-320, classes: 90, parameters: 19410754}
small: {arch: faster_rcnn-lite, size: 128, steps: 80, config: {backbone: edgenet, width: 32, hidden: 64, samples: 32}}
host: region
reference: torchvision
checkpoint: null
