published: []
small: {arch: rfcn-test_resnet, size: 192, steps: 200, lr: 0.003, config: {width: 64, proposals: 50, samples: 32, smallest: 32}}
host: region
reference: null
checkpoint: null
slow: true
