"""The home of MinkowskiEngine's native module."""
