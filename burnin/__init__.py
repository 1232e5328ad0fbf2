"""Find bad GPU hardware before a training job does."""
