"""What defines a likelihood: tracing, outcomes and transforms."""
