published: []
small: {arch: detectors-test_resnet, size: 128, steps: 80, lr: 0.003, config: {width: 32, hidden: 64, proposals: 50, samples: 32}}
host: region
reference: null
checkpoint: null
