"""The fused executor for encoders of the BERT family."""
