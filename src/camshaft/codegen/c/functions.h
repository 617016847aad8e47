/* The elementwise functions of the IR on float32 and on plain integers, under their names there.

   The generator reads these tables, so a new function needs only its line. The operands are the
   vectors a, b and c. */
#pragma once

/* x is a in doubles. p and q are a Unary's parameters, or a Binary's clamp. What takes only a few
   float32 steps takes those of the reference, and so gives its bits. */
#define FLOAT_FUNCTIONS(F) \
    F(FLOAT_ABS, size_of(x)) \
    F(FLOAT_ATAN, arc_tangent(x)) \
    F(FLOAT_CEIL, -round_down(-x)) \
    F(FLOAT_CLIP, clip(a, p, q)) \
    F(FLOAT_COS, sine(x, 0.25)) \
    F(FLOAT_ELU, SELECT(a > 0, a, p * CONVERT(exp_plus(x, -1), floats))) \
    F(FLOAT_ERF, error_function(x)) \
    F(FLOAT_EXP, exp_plus(x, 0)) \
    F(FLOAT_FLOOR, round_down(x)) \
    F(FLOAT_GELU, 0.5 * x * (1 + error_function(x * 0.7071067811865476))) \
    F(FLOAT_GELU_TANH, x / exp_plus(-1.5957691216057308 * (x + 0.044715 * x * x * x), 1)) \
    F(FLOAT_HARDSIGMOID, clip(p * a + q, splat_float(0), splat_float(1))) \
    F(FLOAT_HARDSWISH, a * clip(a / 6 + 0.5f, splat_float(0), splat_float(1))) \
    F(FLOAT_LEAKY_RELU, SELECT(a >= 0, a, p * a)) \
    F(FLOAT_LOG, logarithm(x)) \
    F(FLOAT_MISH, x * hyperbolic_tangent(softplus(x))) \
    F(FLOAT_POWER, p[0] == 2 ? x * x : power(x, CONVERT(p, doubles))) \
    F(FLOAT_RECIPROCAL, 1 / a) \
    F(FLOAT_ROUND, round_to_even(x)) \
    F(FLOAT_RSQRT, 1 / square_root(a)) \
    F(FLOAT_SIGMOID, 1 / exp_plus(-x, 1)) \
    F(FLOAT_SIGN, SELECT(a > 0, splat_float(1), SELECT(a < 0, splat_float(-1), a))) \
    F(FLOAT_SILU, x / exp_plus(-x, 1)) \
    F(FLOAT_SIN, sine(x, 0)) \
    F(FLOAT_SOFTPLUS, softplus(x)) \
    F(FLOAT_SQRT, square_root(a)) \
    F(FLOAT_TANH, hyperbolic_tangent(x)) \
    F(FLOAT_ADD, clip(a + b, p, q)) \
    F(FLOAT_SUB, clip(a - b, p, q)) \
    F(FLOAT_MUL, clip(a * b, p, q)) \
    F(FLOAT_DIV, clip(a / b, p, q)) \
    F(FLOAT_POW, clip(CONVERT(power(x, CONVERT(b, doubles)), floats), p, q)) \
    F(FLOAT_MAX, clip(SELECT((a > b) | (a != a), a, b), p, q)) \
    F(FLOAT_MIN, clip(SELECT((a < b) | (a != a), a, b), p, q)) \
    F(FLOAT_PRELU, clip(SELECT(a >= 0, a, b * a), p, q)) \
    F(FLOAT_SELECT, SELECT(a != 0, b, c))

/* Sums and products wrap. A true comparison is -1 in its lane, and is stored as a byte of 1. */
#define INTEGER_FUNCTIONS(F) \
    F(INTEGER_ADD, a + b) \
    F(INTEGER_SUB, a - b) \
    F(INTEGER_MUL, a * b) \
    F(INTEGER_DIV, BY_LANE(quotient, a, b)) \
    F(INTEGER_MOD, BY_LANE(modulus, a, b)) \
    F(INTEGER_MAX, GREATER(a, b)) \
    F(INTEGER_MIN, LESSER(a, b)) \
    F(INTEGER_EQUAL, TRUTHS(a == b)) \
    F(INTEGER_LESS, TRUTHS(a < b)) \
    F(INTEGER_LESS_EQUAL, TRUTHS(a <= b)) \
    F(INTEGER_AND, TRUTHS((a != 0) & (b != 0))) \
    F(INTEGER_OR, TRUTHS((a | b) != 0)) \
    F(INTEGER_NOT, TRUTHS(a == 0)) \
    F(INTEGER_SELECT, SELECT(a != 0, b, c))

#define FUNCTION_NAME(name, ...) name,
enum pointwise_function { FLOAT_FUNCTIONS(FUNCTION_NAME) INTEGER_FUNCTIONS(FUNCTION_NAME) };
