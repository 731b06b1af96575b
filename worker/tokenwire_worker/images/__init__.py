"""Receives, decodes and keeps the images of requests."""
