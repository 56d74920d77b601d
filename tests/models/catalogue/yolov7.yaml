published:  # WongKinYiu/yolov7's notebooks and paper, which count the fused model
  - {arch: yolov7-base, classes: 80, size: 640, config: {fused: true}, parameters: 36905341, rows: 25200}
  - {arch: yolov7-tiny, classes: 80, size: 640, config: {fused: true}, parameters: 6200000, within: 50000}
small: {arch: yolov7-tiny, size: 128}
reference: null
checkpoint: null
slow: true
