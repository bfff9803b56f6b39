"""The measured code. Each probe takes a Bench and returns its figures by name."""
