host: hog
fitted: true
published:
  - {arch: hog, classes: 1, parameters: 3781}
small: {arch: hog, size: 512, steps: 3, pictures: faces}
reference: OpenCV
checkpoint: OpenCV's two people detectors
