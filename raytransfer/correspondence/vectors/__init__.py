"""The method for vectors: an affine map by the method of moments, then a learned residual."""
