published:  # Ultralytics' yolo11.yaml: the gradients, which leave out the 16 fixed weights that number the bins
  - {arch: yolo11-n, classes: 80, size: 640, parameters: 2624064, rows: 8400}
  - {arch: yolo11-x, classes: 80, size: 640, parameters: 56966160}
small: {arch: yolo11-n, size: 128}
reference: Ultralytics
checkpoint: a YOLO11n that Ultralytics trained on BCCD
slow: true
