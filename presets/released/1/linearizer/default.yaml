description: A one-step generator, trained in stages (an autoencoder, a flow, then the matrix).
