"""The detectors. Each is one file, named as users name it.

It has `build(backbone, classes, **config)`, and `BACKBONE`, which is what follows the dash by default. `FORMS`, if it
has them, gives the config of each published form. `backbone` is None for a form, unless the form names one.
"""
