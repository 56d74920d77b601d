host: dpm
fitted: true
published: []
small: {arch: dpm, size: 256, steps: 8}
reference: null
checkpoint: null
