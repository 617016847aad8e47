"""Camera frames: their formats, and the integer pass that makes a model's input of them."""
