host: viola_jones
fitted: true
published: []
small: {weights: "opencv:frontalface_default", pictures: faces}
reference: OpenCV
checkpoint: OpenCV's cascades
