"""The elementwise functions that are one ONNX operator, for the reader and for the writer."""

_PLAIN = """
    Abs Atan Ceil Cos Erf Exp Floor HardSwish Log Mish Reciprocal Round Sigmoid Sign Sin Softplus
    Sqrt Tanh
"""

UNARY: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name.lower(), {}) for name in _PLAIN.split()},
    "Elu": ("elu", {"alpha": 1.0}),
    "HardSigmoid": ("hardsigmoid", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
}
"""By operator: the function, and the attributes that hold its parameters, with their defaults."""

UNARY_OPERATORS = {function: name for name, (function, _) in UNARY.items()}
BINARY_OPERATORS = {
    name.lower(): name for name in ("Add", "Div", "Max", "Min", "Mul", "PRelu", "Pow", "Sub")
}
