published:
  # Counted from upstream's definition, without the training head. Its table gives 1.17 M and 2.44 M.
  - {arch: nanodet-plus-m, classes: 80, config: {teacher: 0}, parameters: 1197924, rows: 2125}
  - {arch: nanodet-plus-m-1.5x, classes: 80, config: {teacher: 0}, size: 416, parameters: 2477792, rows: 3598}
small: {arch: nanodet-plus-m, size: 128, config: {teacher: 32}}
reference: null
checkpoint: null
slow: true
