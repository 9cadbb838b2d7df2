"""Using a trained detector on recordings of any length."""
