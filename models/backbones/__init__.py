"""The backbones. Each is one file, named as users name it, whose `build(pretrained)` gives a `Backbone`."""
