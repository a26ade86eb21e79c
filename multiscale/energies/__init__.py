"""The terms Φ of a scale's energy, and that energy as a function of the wavelet details."""
