published:  # Ultralytics' yolov8.yaml: the gradients, which leave out the 16 fixed weights that number the bins
  - {arch: yolov8-n, classes: 80, size: 640, parameters: 3157184, rows: 8400}
  - {arch: yolov8-m, classes: 80, size: 640, parameters: 25902624}
small: {arch: yolov8-n, size: 128}
reference: Ultralytics
checkpoint: null
slow: true
