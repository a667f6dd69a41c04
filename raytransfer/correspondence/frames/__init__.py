"""The method for frames: align them, fit a camera and an appearance, then learn to denoise."""
