"""TFLite flatbuffers, in and out."""
