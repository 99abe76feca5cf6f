"""The interfaces of the libraries that pixvox replaces."""
