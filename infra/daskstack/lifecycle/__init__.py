"""Drives the Pulumi engine: state, up, readiness, destroy and sweep."""
