"""The whole job on a small road-scene segmenter that comes with the package."""
