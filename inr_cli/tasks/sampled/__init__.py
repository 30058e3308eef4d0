"""What images and audio share: fitting a signal that is sampled on a grid."""
