"""What workers run: each check drives hardware and yields readings, and judges nothing."""
