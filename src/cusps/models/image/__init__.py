"""Restoration of images."""
