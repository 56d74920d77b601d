published: []
small: {arch: ohem-lite, size: 128, steps: 80, config: {backbone: edgenet, width: 32, hidden: 64, samples: 32}}
host: region
reference: null
checkpoint: null
