published:  # meituan/YOLOv6's README, which counts the fused model
  - {arch: yolov6-s, classes: 80, size: 640, config: {fused: true}, parameters: 18500000, within: 50000, rows: 8400}
  - {arch: yolov6-m, classes: 80, size: 640, config: {fused: true}, parameters: 34900000, within: 50000}
small: {arch: yolov6-n, size: 128}
reference: null
checkpoint: null
slow: true
