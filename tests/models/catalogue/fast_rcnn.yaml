published:
  # torchvision's VGG16 to fc7, and 21 and 84 outputs.
  - {arch: fast_rcnn-vgg16, classes: 20, parameters: 134690729}
small: {arch: fast_rcnn-edgenet, size: 192, steps: 60, config: {width: 128}}
host: rcnn
fitted: true
reference: null
checkpoint: null
