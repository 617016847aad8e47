/* A program is a list of steps, and a step is a kernel with its arguments.

   The generator reads the enums and structs of this file, so it is the only statement of their
   layout. Every field takes 8 bytes. Strides and offsets are in bytes; `item` is the size of one
   value. A step is cut into tasks, which may run in any order or at once.

   Kernels write only their own output, but may read up to 64 bytes past the end of an operand.
   The arena and the constants end in that much slack. Only the kernels marked "exact" are ever
   given the caller's own buffers to read. */
#pragma once
#include <stdint.h>
#include "functions.h"

/* A space in the high bits, and an offset into it. The inputs and outputs are a space each. */
typedef int64_t ref;
enum space { ARENA, CONSTANTS, PORTS };
enum ref_layout { OFFSET_BITS = 40 };
#define REF(space, offset) (((ref)(space) << OFFSET_BITS) + (offset))

/* How an accumulator is brought to the output's scale: by one float32 product, by LiteRT's
   fixed-point steps, or by those that it uses for 64-bit accumulators.

   The rest are for convolutions. RULE_SIGNED is RULE_FIXED with its two roundings merged, where
   the sums allow; RULE_RECTIFIED is shorter still, where negative results are clamped away.
   RULE_DOUBLE is one float64 product. The last two are RULE_FLOAT and then a PRelu or a sum. */
enum rule {
    RULE_FLOAT, RULE_FIXED, RULE_FIXED_WIDE,
    RULE_SIGNED, RULE_RECTIFIED, RULE_DOUBLE, RULE_PRELU, RULE_RESIDUAL
};
enum function { ADD, SUB, MUL, PRELU, MAX, MIN, SUM, REPLACE };
enum kind { SIGNED, UNSIGNED, REAL, TRUTH };
enum type { F32, S32, S64, U64 };

struct factor { double real; int64_t multiplier, shift; };
struct output { int64_t rule, item, zero, low, high; };

/* The output's pixels, and where each one's window starts in a padded input. */
struct grid { int64_t height, width, pixels, x_image, x_row, x_pixel, y_image, y_row, y_pixel; };

/* The first four hold a value for each output channel of a convolution. `extras` have 64 bits: the
   factors of RULE_DOUBLE, or the merged roundings of a vector's even lanes and then its odd ones.
   With 16 lanes the merged rules take floats instead: a factor's two parts, and a nudge.

   A PRelu or a sum takes the convolution's own result, from `low` to `high` steps, times
   `own_factor`. A PRelu has the factors for negative ones in `shifts`, and a sum its second operand
   in `other`, laid out as y is.

   If `tabled`, each 8-bit result then indexes `table`, and a 16-bit one goes through the spline
   that lies there. Last, the bits in `flip` are flipped. */
struct epilogue {
    ref bias, factors, shifts, extras, table, other;
    int64_t tabled, flip, low, high, other_zero;
    double own_factor, other_factor;
    struct output output;
};

/* A GEMM micro-kernel's types: the input's, then the weights'. A lane sums four products of bytes,
   or two with a 16-bit input. DW_S16S16 is for depthwise convolutions: a lane is one channel.
   S8S8_2X2 is for Arm's i8mm: two lanes hold eight weights of a channel, so depths are even. */
enum mode { S8S8, U8S8, S16S8, S16S16, DW_S16S16, S8S8_2X2 };

/* For a matrix unit, the pixels of each `span`, whose windows are evenly spaced, are cut into
   strips of `pixels`. A span's last strip may overlap the one before, and then stores the same
   values again. A block is `together` of the `count` strips. The unit takes `slab` lanes of the
   depth at a time. Its inputs stay signed, so it has a `bias` of its own. */
struct strips { ref bias; int64_t span, pixels, count, together, slab; };

/* A window is `tap_count` runs of `depth` lanes' worth of input, at the offsets in `taps`.
   Output channels come in panels of `panel` vectors. Where `flush` is not 0, sums move from 32 to
   64 bits after that many products. A task is one panel of a block: CONV_BLOCK pixels, unless
   there are `strips`.

   With 8 lanes, two neighbours among four weights must not add up to more than 128 in size. Those
   that would are moved to `split_count` further taps of one lane each, and `taps` then has a list
   for each panel. */
enum conv_tile { CONV_ROWS = 6, CONV_BLOCK = 60, MOST_BLOCK = 64 };
struct conv {
    ref x, y, weights, taps;
    int64_t mode, channels, panel, panel_count, tap_count, depth, flush, split_count;
    struct grid grid;
    struct strips strips;
    struct epilogue epilogue;
};

/* With 16 lanes: see thin.h. A group is so many `pixels`, in so many `vectors`, and a tap has four
   inputs. `picks` has the vector that spreads those, and then the ones that order the results.
   Inputs are made unsigned if `x_flip`. A task is one row. */
struct thin_conv {
    ref x, y, weights, taps, picks;
    int64_t tap_count, pixels, vectors, x_flip;
    struct grid grid;
    struct epilogue epilogue;
};

/* The grid's pixel may be several of the image's, and a row may end within one. A task is one row,
   and `tile_rows` go together. At 8 bits, each vector of a pixel has `weight_vectors`, and `taps`
   has `tap_count` of `struct tap_group`, but for two kinds of window. One of a single tap has none,
   and its inputs are made unsigned by `x_flip`, if they must be. If it is 3x3 and its rows have a
   fourth, idle tap, `slide` is its stride down: 1 or 2. */
struct depthwise {
    ref x, y, weights, taps;
    int64_t tap_count, weight_vectors, x_flip, tile_rows, slide;
    struct grid grid;
    struct epilogue epilogue;
};

/* The two kernels of across.h have short paths through their epilogue: for RULE_FLOAT, for
   RULE_FIXED with no factor over 1, and for that where negative results are clamped away. Tensors
   of 16 bits take the last two: RULE_FLOAT and RULE_FIXED_WIDE, on sums that fit 32 bits. */
enum path { ANY_RULE, IN_FLOAT, ONLY_SCALED_DOWN, ALSO_RECTIFIED, IN_FLOAT_16, FIXED_16 };

/* A pixel's patch is `tap_count` runs of `run` bytes, in `depth` vectors. Unless it is one run, a
   `block` of pixels gathers theirs in `patches`, and so the step is one task. Only the last `fresh`
   runs are new: the others end the patch to the left. The weights come in pairs of channels, which
   take turns for each vector of a patch. */
enum patch_tile { PATCH_ROWS = 3, MOST_PATCHES = 24 };
struct patch_conv {
    ref x, y, weights, taps, patches;
    int64_t channels, tap_count, fresh, run, depth, block, path;
    struct grid grid;
    struct epilogue epilogue;
};

/* The weights have 16 bits: for each vector of those, one for each tap. A task is one row. */
struct paired_depthwise {
    ref x, y, weights, taps;
    int64_t channels, tap_count, path;
    struct grid grid;
    struct epilogue epilogue;
};

/* `count` tiles from `start` on. A tile is `size` x `size` output pixels, a step apart, from one
   of `rows` and one of `columns`. Transformed, it has (size + 2)^2 points of 16-bit channels,
   which lie as [point, chunk of channels, tile]. If their products are crossed, `surpluses` is where
   a point has one more value for each tile: see crossed.h. Those of a `wide` image, of 16 bits,
   count twice. */
enum winograd_sizes { WINOGRAD_CHUNK = 64, PRODUCT_BYTES = 82944, WINOGRAD_BYTES = 87552 };
struct tiles {
    ref rows, columns;
    int64_t size, row_count, column_count, row_step, column_step, start, count, wide;
    int64_t point_bytes, chunk_bytes, surpluses;
};

struct image { int64_t height, width, channels, top, left, fill; };

/* A task is one tile. */
struct winograd_input {
    ref x, y;
    struct image image;
    struct tiles tiles;
};

/* A task is one panel of `block` tiles, whose products take at most PRODUCT_BYTES of the stack.
   Given an `image`, x is that, and a task is a whole block: it transforms its own tiles, and these
   and their products must fit WINOGRAD_BYTES. */
struct winograd {
    ref x, y, weights;
    int64_t height, width, channels, depth, panel, block;
    struct image image;
    struct tiles tiles;
    struct epilogue epilogue;
};

/* `loops` holds `rank` times a count, and the strides of each operand and of the output. A task is
   one turn of the whole nest, and handles a run of values. */
struct nest { ref loops; int64_t rank; };

/* Makes weights of the nest's matrices, in which one of the two steps is `item`. With two `parts`,
   the low and the high bytes of 16-bit values go apart. A task is one vector of columns. */
struct pack {
    ref x, y;
    int64_t item, parts, rows, columns, row_step, column_step, panel;
    struct nest nest;
};

/* The nest's operands are x and such weights. A row of x has `count` values, which fill `depth`
   lanes; the rest is as for `conv`. A task is CONV_BLOCK rows. */
struct matmul {
    ref x, y, weights;
    int64_t mode, channels, panel, parts, count, depth, flush, x_zero, weight_zero;
    struct grid grid;
    struct nest nest;
    struct epilogue epilogue;
};

/* Only multiplies, in registers, to measure the core. A task is PEAK_SUMS dot products. */
enum peak_sums { PEAK_SUMS = 12 };
struct peak { ref y; };

/* Exact. Puts `fill` around an image, and may widen it to 16 bits. 8-bit values gain `offset`.
   Sizes count values, not pixels. A task is one row of the output. If the image is `in_place`, y
   already holds it. */
struct pad_image {
    ref x, y;
    int64_t x_item, y_item, offset, fill, height, top, bottom, left, length, right, in_place;
};

/* Exact. */
struct copy { ref x, y; int64_t run; struct nest nest; };

/* Exact. Copies runs from where the indices say, along an axis of `size` places that are `x_step`
   apart. The nest's operands are x and the indices. A negative index counts from the end, and one
   that is still out of range takes the nearest place. `by_lanes` it is not exact, as it reads a
   word for each run. */
struct gather {
    ref x, y, indices;
    int64_t index_item, size, x_step, run, by_lanes;
    struct nest nest;
};

/* Each PICKED_BYTES of an output row come from pieces of the operands' rows. A task is one row of
   each plane of y. `planes` holds where they start in the operands. */
struct shuffle {
    ref x, a, b, c, d, e, y, pieces, planes;
    int64_t piece_count, plane_count, y_stride, y_plane;
};

/* The nest's matrices, of values of 1, 2 or 4 bytes. A task is a vector of the longer side. */
struct transpose { ref x, y; int64_t item, rows, columns, x_stride, y_stride; struct nest nest; };

/* Exact. In these five a task is one value. Tables are indexed by the bits of x. One from 8
   bits to 16 is followed by its entries' low bytes, and then their high ones. */
struct lookup { ref x, y, table; int64_t x_item, y_item; };
struct spline { ref x, y, table; };
struct quantize { ref x, y; double scale; struct output output; };
struct dequantize { ref x, y; double scale; int64_t item, zero; };
struct cast { ref x, y; int64_t x_kind, x_item, y_kind, y_item; };

/* Exact. From up to four planes of floats to pixels of bytes, which `picks` puts in order. Of the
   epilogue it has only the output and the flip. A task is one row. */
struct quantize_image {
    ref x, y, picks;
    int64_t x_plane;
    double scale;
    struct grid grid;
    struct epilogue epilogue;
};

/* From 16 bits to another scale. With a `divisor`, the result has 16 bits, and is the product with
   the factor over that. Under RULE_FLOAT it also goes `from_bytes` to 16 bits.
   A task is one value. */
struct rescale {
    ref x, y;
    int64_t x_zero, from_bytes;
    double divisor;
    struct factor factor;
    struct output output;
};

/* A shorter way for bytes, made unsigned and paired in a lane. `high` and `low` are such pairs too.
   A sum is (start + the pair . (128 high + low)) >> shift. A product, before its factor, is
   start + a (b + the first of `low`) + b times the second. */
struct paired { int64_t used, start, high, low, shift; };

/* An operand that does not `move` has one value for the whole run. Under RULE_FIXED the operands
   of a sum are first raised by `bits`. */
struct binary {
    ref a, b, y;
    int64_t function, run, a_moves, b_moves, a_zero, b_zero, bits;
    struct factor a_factor, b_factor, factor;
    struct paired paired;
    struct nest nest;
    struct output output;
};

/* In these three a task is one row of the output. */
struct max_pool { ref x, y, taps; int64_t tap_count, item, channels; struct grid grid; };

/* `rows` and `columns` hold where each window starts and stops. For a thin image, `thin_width` is
   the widest window's, and `columns` has two vectors for each of a row's: offsets, and widths. */
struct average_pool {
    ref x, y, rows, columns;
    int64_t channels, x_zero, thin_width;
    struct grid grid;
    struct factor factor;
    struct output output;
};

/* `rows` and `columns` hold two indices each, and the second's share in 1024ths. */
struct bilinear {
    ref x, y, rows, columns;
    int64_t channels, x_zero;
    struct grid grid;
    struct factor factor;
    struct output output;
};

/* The middle axis of [tasks, count, inner]. */
struct reduce {
    ref x, y;
    int64_t function, count, inner, x_zero;
    struct factor factor;
    struct output output;
};

/* In these two a task is one row of `count` values. For long 8-bit rows, the terms of a
   softmax's sum are also given as `plane_count` tables of bytes less 128, the lowest first; and
   only values within `reach` of the greatest can get a share. Given the input's `step`, the
   powers are computed and need no table. */
struct softmax {
    ref x, y, powers, planes;
    int64_t count, plane_count, reach;
    double unit, step;
    struct output output;
};
struct argmax { ref x, y; int64_t count, item; };

/* A norm is over `count` values. `floor` is its epsilon, and `unit` the output's steps in 1. */
struct spread { int64_t count; double floor, unit; };

/* A task is one row. With a `narrowing`, that factor takes 16-bit results on to `narrowed` bytes. */
struct layer_norm {
    ref x, y;
    double narrowing;
    struct spread spread;
    struct output output, narrowed;
};

/* A task is one image's channels, as many as fill a vector. */
struct instance_norm { ref x, y; int64_t channels; struct spread spread; struct output output; };

/* One that is broadcast has a nest of two or more loops, over single values. */
struct operand { ref x, loops; int64_t rank; };

/* Exact. One of functions.h, on operands of one type. A task is one value. */
struct pointwise {
    ref y;
    int64_t function, type, operand_count, y_item;
    double p, q;
    struct operand a, b, c;
};

/* Exact. Both work along the middle axis of [outer, count, inner]. A task of the first is one of
   `outer`. One of the second is one row, whose k best int32 indices it gives, the best first. */
struct plain_reduce { ref x, y; int64_t function, type, count, inner; };
struct top_k { ref x, y; int64_t type, count, inner, k, largest; };

/* A place g on it is the pixel (g + 1) x gain - inset, held between `low` and `high`. */
struct sampled_axis { int64_t size, stride, low, high; double gain, inset; };

/* `a` is the grid in float32, with as many `places` for each image. Values of 4 bytes are floats.
   A task is one place. */
struct grid_sample {
    ref x, a, y;
    int64_t places, channels, nearest, x_zero;
    double factor;
    struct sampled_axis down, across;
    struct output output;
};

/* Combines each of `count` rows of x with the row of y that its index in `a` names. Under SUM, y
   holds totals of the values less `zero`, and a vector more. Indices may repeat, so it is one task.
   It is exact under REPLACE, and in its indices. */
struct scatter {
    ref x, a, y;
    int64_t function, kind, item, index_item, total_item, zero, count, rows, channels;
};

/* Adds those totals, which are in `a`, to x. A task is one value. */
struct add_totals {
    ref x, a, y;
    int64_t x_zero, total_item;
    double x_factor, a_factor;
    struct output output;
};

/* Exact. x holds the boxes and `a` the scores. `left` is room for `count` indices. It is one task,
   as each class's rows follow those of the last. */
struct suppress {
    ref x, a, y, left;
    int64_t images, classes, count, most;
    double iou, least_score;
};

/* In float32. A window is `tap_count` runs of `depth` values, at the 64-bit offsets in `taps`; if
   `per_channel`, each channel has its own. Each value meets a row of the weights, which come in
   panels of two vectors. If `biased`, a panel starts with a row of biases. The nest runs over
   groups or matrices, and a task is one panel of CONV_BLOCK pixels. */
struct float_gemm {
    ref x, y, weights, taps;
    int64_t channels, tap_count, depth, per_channel, biased, weight_row, weight_panel;
    double low, high;
    struct grid grid;
    struct nest nest;
};

/* Hands a node to the caller. Its operands lie in x, at `offsets`. */
struct host { ref x, y, offsets; int64_t node, count; };

/* Each kernel's id and its name, which is also its struct's. LARGE is for a LARGE_KERNEL. */
#define KERNELS(SMALL, LARGE) \
    LARGE(CONV, conv) \
    LARGE(THIN_CONV, thin_conv) \
    LARGE(DEPTHWISE, depthwise) \
    LARGE(PATCH_CONV, patch_conv) \
    LARGE(PAIRED_DEPTHWISE, paired_depthwise) \
    LARGE(WINOGRAD, winograd) \
    SMALL(WINOGRAD_INPUT, winograd_input) \
    LARGE(PACK, pack) \
    LARGE(MATMUL, matmul) \
    SMALL(PEAK, peak) \
    SMALL(PAD_IMAGE, pad_image) \
    SMALL(COPY, copy) \
    SMALL(GATHER, gather) \
    SMALL(SHUFFLE, shuffle) \
    SMALL(TRANSPOSE, transpose) \
    SMALL(LOOKUP, lookup) \
    SMALL(SPLINE, spline) \
    SMALL(QUANTIZE, quantize) \
    LARGE(QUANTIZE_IMAGE, quantize_image) \
    SMALL(DEQUANTIZE, dequantize) \
    SMALL(CAST, cast) \
    SMALL(RESCALE, rescale) \
    SMALL(BINARY, binary) \
    SMALL(MAX_POOL, max_pool) \
    SMALL(AVERAGE_POOL, average_pool) \
    SMALL(BILINEAR, bilinear) \
    SMALL(REDUCE, reduce) \
    SMALL(SOFTMAX, softmax) \
    SMALL(LAYER_NORM, layer_norm) \
    SMALL(INSTANCE_NORM, instance_norm) \
    SMALL(ARGMAX, argmax) \
    LARGE(POINTWISE, pointwise) \
    SMALL(PLAIN_REDUCE, plain_reduce) \
    LARGE(TOP_K, top_k) \
    LARGE(FLOAT_GEMM, float_gemm) \
    LARGE(GRID_SAMPLE, grid_sample) \
    SMALL(SCATTER, scatter) \
    SMALL(ADD_TOTALS, add_totals) \
    LARGE(SUPPRESS, suppress)

#define KERNEL_ID(id, name) id,
enum kernel { KERNELS(KERNEL_ID, KERNEL_ID) HOST };

/* Threads take `grain` tasks at a time. */
struct step { int64_t kernel, tasks, grain; const void *arguments; };

/* A count that threads wait on: see waiting.h. */
struct event { int64_t count, sleepers; };

/* Of a step that threads share: the grains that were taken from its start and, in the upper half,
   from its end; and the tasks that are done. */
struct progress { int64_t taken; struct event done; };

typedef int camshaft_host(void *user, int node, const void *const *inputs, void *output);

/* To share the work, several threads run one call whose `progress` is count + 1 structs of zeros.
   A lone thread leaves it NULL. */
struct call {
    const struct step *steps;
    int64_t count;
    char *const *spaces;
    camshaft_host *host;
    void *user;
    struct progress *progress;
};

#ifndef CAMSHAFT_LINKAGE
#define CAMSHAFT_LINKAGE __attribute__((visibility("protected")))
#endif

/* Runs the steps and gives 0, or else what `host` failed with. */
CAMSHAFT_LINKAGE int camshaft_execute(const struct call *call);
