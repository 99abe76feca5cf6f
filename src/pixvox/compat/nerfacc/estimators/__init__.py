"""Ways to decide where along rays a field is worth sampling."""
