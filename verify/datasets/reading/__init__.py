"""What the label formats share: finding files, parsing within limits, and gathering boxes."""
