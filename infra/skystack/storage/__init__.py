"""A task's buckets, as the client sees them: finding, filling and flushing them."""
