"""The parts of train_ssd.py."""
