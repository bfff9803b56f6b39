"""Asks an App questions, and judges what it cited, wrote and did."""
