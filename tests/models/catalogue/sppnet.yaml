published:
  # AlexNet's convolutions, fc6 on 12,800 features, fc7, 21 softmax outputs, 20 SVMs and 80 regressions.
  - {arch: sppnet-alexnet, classes: 20, parameters: 72875961}
small: {arch: sppnet-edgenet, size: 192, steps: 60, config: {width: 128}}
host: rcnn
fitted: true
reference: null
checkpoint: null
