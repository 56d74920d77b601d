published:
  - {arch: yolov1-full, classes: 20, size: 448, parameters: 197301875, rows: 147}
  - {arch: yolov1-tiny, classes: 20, size: 448, parameters: 27095374, rows: 98}
small: {arch: yolov1-tiny, size: 224, config: {size: 224, width: 0.125}, map_lr: 0.1}
reference: null
checkpoint: null
openvino_int8_fault: avx512f
