"""Mounts and copies buckets with rclone."""
