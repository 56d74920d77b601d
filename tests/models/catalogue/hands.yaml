host: hands
fitted: true
published: []
small: {arch: hands, size: 128, steps: 8, pictures: gestures, count: 20}
reference: null
checkpoint: null
