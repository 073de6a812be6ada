"""Array kernels. Nothing here knows PyMC or PyTensor."""
