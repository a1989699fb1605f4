"""Creates, changes, stops and destroys a cluster's machines, and fails over between offers."""
