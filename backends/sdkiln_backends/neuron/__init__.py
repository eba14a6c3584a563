"""The `neuron` target: Inferentia2 and Trainium, through optimum-neuron."""
