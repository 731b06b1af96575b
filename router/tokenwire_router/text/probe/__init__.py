"""What is learnt about a model when it loads, by trying its chat template."""
