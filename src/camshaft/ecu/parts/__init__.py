"""A split model's parts: cut from its bundle, compiled, checked, costed and deployed."""
