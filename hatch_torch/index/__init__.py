"""Reading wheel indexes."""
