"""What is fitted on a model's features: a new head, the outlier score, and a student."""
