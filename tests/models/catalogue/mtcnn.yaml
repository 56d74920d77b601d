host: mtcnn
fitted: true
published:
  - {arch: mtcnn, classes: 1, parameters: 495850}  # 6,632, 100,178 and 389,040
small: {arch: mtcnn, size: 512, pictures: faces, steps: 100}
reference: facenet-pytorch
checkpoint: facenet-pytorch's
slow: true
