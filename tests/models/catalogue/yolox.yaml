published:
  - {arch: yolox-nano, classes: 80, parameters: 910000, within: 5000, rows: 3549}
  - {arch: yolox-tiny, classes: 80, parameters: 5060000, within: 5000}
  - {arch: yolox-s, classes: 80, parameters: 9000000, within: 50000, rows: 8400}
  - {arch: yolox-m, classes: 80, parameters: 25300000, within: 50000}
  - {arch: yolox-l, classes: 80, parameters: 54200000, within: 50000}
  - {arch: yolox-x, classes: 80, parameters: 99100000, within: 50000}
small: {arch: yolox-nano, size: 128, steps: 200}
reference: Megvii's ONNX export
checkpoint: the weights of yolox_nano.onnx
slow: true
# As it trains with AVX-512, its CPU bundle misses one of the seven classes on the four pictures.
int8_loss: 15
