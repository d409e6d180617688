"""``ranges`` and int8's calibration: what a data set does to each tensor."""
