published:
  # torchvision's AlexNet to fc7, 21 softmax outputs, 20 SVMs, and 80 regressions on pool5's 9,216 features.
  - {arch: rcnn-alexnet, classes: 20, parameters: 57909177}
small: {arch: rcnn-edgenet, size: 192, steps: 60, config: {crop: 32, width: 128}}
host: rcnn
fitted: true
reference: null
checkpoint: null
