/* From camera frames to a model's ports in one pass: resizing, colour conversion, quantization.
   It gives the bytes of camshaft/data/camera/sampling.py, and reads nothing outside the frames.

   It works on strips of LANES rows of the result. The frame's rows are filtered down their columns
   as plain bytes, whatever the format, and then transposed, so that each lane is a row. Filtering
   along the rows then needs no gather: a tap is a whole vector, and its weight a scalar. The bytes
   of the port are put together in that form too, and transposed back as they are stored. */
#pragma once
#include "vector.h"

enum { ACROSS_BITS = 14, FRACTION_BITS = 6, COLOUR_BITS = 13, ROWS_AHEAD = 2 };

typedef VECTOR(uint16_t, 2 * LANES) byte_pairs;

typedef struct {
    int taps, new_taps;      /* the latter are those that the row before did not have */
    const int32_t *starts;   /* for each row of the result, the frame's byte under its first tap */
    const int16_t *weights;  /* for each row and tap */
} camera_plane;

/* Four bytes of a filtered row are two vectors of 16-bit pairs: bytes 0 and 2, then 1 and 3. */
typedef struct {
    int plane, taps, step;  /* a tap is a pair, and the next is `step` pairs on */
    const int32_t *starts;  /* for each column of the result, its first pair */
    const int32_t *weights; /* for each column and tap, a pair of them */
} camera_component;

/* A port is some images, whose pixels each hold the next `channels` of all the frames' channels. */
typedef struct {
    int item_bytes, channels, pixel_bytes; /* what a pixel has beyond its channels is zero */
    int first, stop;                       /* of those channels, the ones that it holds */
    int32_t row_step;
    const int32_t *images; /* where each starts */
    const uint8_t *tables; /* for each channel of a frame and byte of an item, 256 entries */
    uint8_t offset;        /* with no tables, what is added to a value */
} camera_port;

typedef struct {
    int32_t frames, frame_bytes, stride;
    int32_t row_bytes;                       /* of each of the frame's rows, those that are read */
    int32_t top, left, height, width;        /* what the frame covers of the input */
    int32_t input_height, input_width;
    uint8_t padding;                         /* the rest */
    int down_bits, channels, plane_count;
    camera_plane planes[2];
    camera_component components[3];
    int32_t colour[3][4];
    int port_count;
    const camera_port *ports;
} camera_pass;

INLINE int32_t vectors_for(int32_t count, int32_t each) { return (count + each - 1) / each; }

/* Of LANES vectors that lie `step` apart. Each round is a perfect shuffle. */
INLINE void transposed(ints *v, const ints *from, int step) {
#define LOWER(i) ZIP_2(2 * i, LANES)
#define UPPER(i) ZIP_2(2 * i + LANES / 2, LANES)
    UNROLL for (int i = 0; i < LANES; i++) v[i] = from[i * step];
    UNROLL for (int size = 1; size < LANES; size *= 2) {
        ints zipped[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = __builtin_shufflevector(v[i], v[i + LANES / 2], PIECES(LOWER));
            zipped[2 * i + 1] = __builtin_shufflevector(v[i], v[i + LANES / 2], PIECES(UPPER));
        }
        UNROLL for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
#undef LOWER
#undef UPPER
}

/* Sums wrap, and are right once 128 is taken from each value. A product of a whole pair is that
   of its even byte, plus 256 times that of its odd one. */
INLINE void filter_down(const camera_pass *pass, const int taps, const int16_t *weights,
                        const char *from, const int count, ints *to) {
    const uint16_t middle = 128 << pass->down_bits;
    byte_pairs whole = {0}, odd = {0};
    UNROLL for (int tap = 0; tap < taps; tap++, from += pass->stride) {
        const byte_pairs x = count == VECTOR_BYTES ? LOAD(byte_pairs, from)
                                                   : (byte_pairs)load_part(from, count);
        whole += x * (uint16_t)weights[tap], odd += (x >> 8) * (uint16_t)weights[tap];
    }
    to[0] = (ints)(whole - (odd << 8) - middle), to[1] = (ints)(odd - middle);
}

INLINE void filter_plane(const camera_pass *pass, const camera_plane *plane, const char *frame,
                         int32_t first, int rows, ints *restrict pairs) {
    const int32_t whole = pass->row_bytes / VECTOR_BYTES, rest = pass->row_bytes % VECTOR_BYTES;
    ROLLED for (int row = 0; row < rows; row++) {
        const int16_t *weights = plane->weights + (first + row) * plane->taps;
        const char *from = frame + plane->starts[first + row];
        ints *to = pairs + 2 * row;
        const int32_t later = (int32_t)least(first + row + ROWS_AHEAD, pass->height - 1);
        const int32_t ahead = plane->starts[later] - plane->starts[first + row];
        ROLLED for (int32_t i = 0; i < whole; i++, from += VECTOR_BYTES, to += 2 * LANES) {
            /* A new frame is in no cache, and its rows are too short for the hardware to follow. */
            UNROLL for (int tap = plane->taps - plane->new_taps; tap < plane->taps; tap++)
                __builtin_prefetch(from + ahead + tap * pass->stride, 0, 2);
            filter_down(pass, plane->taps, weights, from, VECTOR_BYTES, to);
        }
        if (rest) filter_down(pass, plane->taps, weights, from, rest, to);
    }
    ROLLED for (int32_t i = 0; i < 2 * (whole + !!rest); i++) {
        ints v[LANES], *block = pairs + i / 2 * 2 * LANES + i % 2;
        transposed(v, block, 2);
        UNROLL for (int j = 0; j < LANES; j++) block[2 * j] = v[j];
    }
}

INLINE ints filter_across(const camera_pass *pass, const camera_component *component,
                          const ints *pairs, int32_t column) {
    const int shift = pass->down_bits + ACROSS_BITS - FRACTION_BITS;
    if (!component->taps) return splat(0);
    const int32_t *weights = component->weights + column * component->taps;
    ints sum = splat(1 << (shift - 1));
    pairs += component->starts[column];
    UNROLL for (int tap = 0; tap < component->taps; tap++)
        sum = dot2_16bit(sum, pairs[tap * component->step], splat(weights[tap]));
    return sum >> shift;
}

/* Gives each channel's bytes, with four columns to a lane. */
INLINE void convert_strip(const camera_pass *pass, const ints *pairs, int32_t plane_pairs,
                          ints *restrict channels) {
    const int32_t quads = vectors_for(pass->width, 4);
    ROLLED for (int32_t quad = 0; quad < quads; quad++) {
        ints packed[3] = {{0}, {0}, {0}};
        UNROLL for (int i = 0; i < 4; i++) {
            ints v[3];
            UNROLL for (int j = 0; j < 3; j++) {
                const camera_component *each = &pass->components[j];
                v[j] = filter_across(pass, each, pairs + each->plane * plane_pairs, 4 * quad + i);
            }
            UNROLL for (int c = 0; c < pass->channels; c++) {
                const int32_t *by = pass->colour[c];
                const ints sum = by[0] * v[0] + by[1] * v[1] + by[2] * v[2] + by[3];
                const ints value = GREATER(sum >> (FRACTION_BITS + COLOUR_BITS), splat(0));
                packed[c] |= (ints)((naturals)LESSER(value, splat(255)) << 8 * i);
            }
        }
        UNROLL for (int c = 0; c < pass->channels; c++) channels[c * quads + quad] = packed[c];
    }
}

INLINE const uint8_t *table_of(const camera_pass *pass, const camera_port *port, int channel,
                               int byte) {
    return port->tables + 256 * (channel % pass->channels * port->item_bytes + byte);
}

/* Quantizes and interleaves one image's channels, of which the first is number `first`. */
INLINE void pack_strip(const camera_pass *pass, const camera_port *port, int first,
                       const ints *channels, naturals *restrict words) {
    const int32_t quads = vectors_for(pass->width, 4);
    const int size = port->pixel_bytes, used = port->channels * port->item_bytes;
    ROLLED for (int32_t quad = 0; quad < quads; quad++, words += size) {
        UNROLL for (int i = 0; i < size; i++) words[i] = (naturals){0};
        UNROLL for (int byte = 0; byte < used; byte++) {
            const int channel = first + byte / port->item_bytes;
            bytes v = (bytes)channels[channel * quads + quad];
            if (port->tables)
                v = lookup_bytes(
                    (const char *)table_of(pass, port, channel, byte % port->item_bytes), v);
            else v = (bytes)((VECTOR(uint8_t, VECTOR_BYTES))v + port->offset);
            UNROLL for (int i = 0; i < 4; i++) {
                const int at = i * size + byte;
                words[at / 4] |= ((naturals)v >> 8 * i & 255) << at % 4 * 8;
            }
        }
    }
}

INLINE void store_strip(const camera_pass *pass, const camera_port *port, const ints *words,
                        int rows, char *to) {
    const int32_t count = pass->width * port->pixel_bytes, left = pass->left * port->pixel_bytes;
    ROLLED for (int32_t at = 0; at < count; at += VECTOR_BYTES, words += LANES) {
        ints v[LANES];
        transposed(v, words, 1);
        if (rows == LANES && at + VECTOR_BYTES <= count) {
            UNROLL for (int row = 0; row < LANES; row++)
                STORE(to + row * port->row_step + left + at, v[row]);
            continue;
        }
        ints kept[LANES];
        UNROLL for (int row = 0; row < LANES; row++) kept[row] = v[row];
        ROLLED for (int row = 0; row < rows; row++)
            copy_bytes(to + row * port->row_step + left + at, (const char *)&kept[row],
                       least(count - at, VECTOR_BYTES));
    }
}

/* Writes the pixels of an image that the frame does not cover. `row` is room for one row. */
INLINE void pad_image(const camera_pass *pass, const camera_port *port, int first, char *row,
                      char *to) {
    const int size = port->pixel_bytes, item = port->item_bytes;
    const int32_t count = pass->input_width * size, left = pass->left * size;
    const int32_t right = left + pass->width * size;
    if (pass->height == pass->input_height && pass->width == pass->input_width) return;
    ROLLED for (int i = 0; i < size; i++)
        row[i] = i >= port->channels * item ? 0
                 : port->tables ? table_of(pass, port, first + i / item, i % item)[pass->padding]
                                : pass->padding + port->offset;
    for (int32_t done = size; done < count; done *= 2)
        copy_bytes(row + done, row, least(done, count - done));
    ROLLED for (int32_t y = 0; y < pass->input_height; y++, to += port->row_step) {
        const int covered = y >= pass->top && y < pass->top + pass->height;
        copy_bytes(to, row, covered ? left : count);
        if (covered) copy_bytes(to + right, row, count - right);
    }
}

/* `scratch` is aligned, and has the size that camshaft/runtime/camera.py works out. */
INLINE void run_camera_pass(const camera_pass *pass, const char *frames, void *const *outputs,
                            void *scratch) {
    const int32_t plane_pairs = 2 * LANES * vectors_for(pass->row_bytes, VECTOR_BYTES);
    const int32_t frame_quads = pass->channels * vectors_for(pass->width, 4);
    ints *channels = scratch, *pairs = channels + pass->frames * frame_quads;
    ROLLED for (int32_t first = 0; first < pass->height; first += LANES) {
        const int rows = (int)least(pass->height - first, LANES);
        ROLLED for (int32_t frame = 0; frame < pass->frames; frame++) {
            const char *from = frames + (__SIZE_TYPE__)frame * pass->frame_bytes;
            UNROLL for (int i = 0; i < pass->plane_count; i++)
                filter_plane(pass, &pass->planes[i], from, first, rows, pairs + i * plane_pairs);
            convert_strip(pass, pairs, plane_pairs, channels + frame * frame_quads);
        }
        UNROLL for (int i = 0; i < pass->port_count; i++) {
            const camera_port *port = &pass->ports[i];
            ROLLED for (int c = port->first; c < port->stop; c += port->channels) {
                char *image = (char *)outputs[i] + port->images[(c - port->first) / port->channels];
                if (!first) pad_image(pass, port, c, (char *)pairs, image);
                pack_strip(pass, port, c, channels, (naturals *)pairs);
                store_strip(pass, port, pairs, rows, image + (pass->top + first) * port->row_step);
            }
        }
    }
}
