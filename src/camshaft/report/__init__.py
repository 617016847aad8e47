"""Results as tables and as pages."""
