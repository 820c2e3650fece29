"""What annotation tools export: shapes and points on photos, and their classes."""
