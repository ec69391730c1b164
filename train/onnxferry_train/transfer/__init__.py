"""What is fitted on a model's features: a new head, and the outlier score."""
