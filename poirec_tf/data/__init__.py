"""Check-ins as tables: reading, cleaning, splitting and simulating. Never imports TensorFlow."""
