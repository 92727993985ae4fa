"""Check-ins as tensors: request histories and the tf.data pipelines of training."""
