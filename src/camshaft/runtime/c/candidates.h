/* A detector's best candidates. Thresholds are applied to the stored values, so that only the few
   that may pass are ever scored. */
#pragma once
#include "decoder.h"

/* A key is a score's bits over the complement of the candidate's number, so that of equal scores
   the earlier is the greater. Here they are complemented, and once there are `max_candidates`
   they are a heap with the worst on top. `floor` is then its score. */
struct best {
    const struct decoder *decoder;
    ports x;
    uint64_t *keys;
    int32_t count;
    float floor;
};

/* Puts `key` at `at` of a heap that has its greatest on top, or lower down. */
INLINE void sink(uint64_t *keys, int32_t count, int32_t at, uint64_t key) {
    for (int32_t child; (child = 2 * at + 1) < count; at = child) {
        child += keys[child + (child + 1 < count)] > keys[child];
        if (keys[child] <= key) break;
        keys[at] = keys[child];
    }
    keys[at] = key;
}

SHARED void make_heap(uint64_t *keys, int32_t count) {
    for (int32_t at = count / 2; at--;) sink(keys, count, at, keys[at]);
}

/* Whether no neighbour on the grid is higher. */
SHARED int is_peak(const struct head *h, ports x, int32_t row, int32_t column, float value) {
    const int32_t y = row / h->columns, across = row % h->columns;
    for (int32_t i = y > 0 ? -1 : 0; i <= (y + 1 < h->rows); i++)
        for (int32_t j = across > 0 ? -1 : 0; j <= (across + 1 < h->columns); j++)
            if ((i || j) && !(real_of(&h->values, x, row + i * h->columns + j, column) <= value))
                return 0;
    return 1;
}

/* Returns whether the floor may have risen. */
INLINE int offer(struct best *b, const struct head *h, int32_t row, int32_t column, float value,
                 float score) {
    const int32_t most = b->decoder->max_candidates;
    const uint32_t number =
        h->first + (uint32_t)row * (uint32_t)h->values.columns + (uint32_t)column;
    const uint64_t key = (uint64_t)~bits_of_float(score) << 32 | number;
    if (!(score > b->decoder->threshold) || (b->count == most && key > b->keys[0])) return 0;
    if (b->decoder->coding == PEAKS && !is_peak(h, b->x, row, column, value)) return 0;
    if (b->count == most) {
        sink(b->keys, most, 0, key);
    } else {
        b->keys[b->count++] = key;
        if (b->count < most) return 0;
        make_heap(b->keys, most);
    }
    b->floor = float_of_bits(~(uint32_t)(b->keys[0] >> 32));
    return 1;
}

/* A value under which none gives this score. A float's bits are a lower bound of its logarithm. */
INLINE float least_value(const struct decoder *d, float score) {
    score *= 0.99999f;
    if (d->activation != SIGMOID) return score < 1e-30f || score != score ? 0 : score;
    if (score >= 1) return __builtin_inff();
    if (score < 1e-30f) return -__builtin_inff();
    return ((float)bits_of_float(score / (1 - score)) * 0x1p-23f - 127.01f) * 0.693147f;
}

/* Offers `count` scores of a block from (row, column) on: down a column, or else along its rows. */
SHARED void offer_line(struct best *b, const struct head *h, const struct block *in, int32_t row,
                       int32_t column, int32_t count, int down, float objectness) {
    const int32_t step = down ? in->row_step : in->column_step;
    struct scan s = scan_of(in, b->x, place_in(in, row, column), step, count);
    s.least = least_stored(in, least_value(b->decoder, b->floor / objectness));
    for (int32_t i; (i = next_of(&s)) >= 0;) {
        const int32_t rows = down ? i : i < in->columns ? 0 : i / in->columns;
        const int32_t columns = down ? 0 : i - rows * in->columns;
        const float value = real_at(in, b->x, s.at + i * step);
        const float score = activated(b->decoder, value) * objectness;
        if (offer(b, h, row + rows, column + columns, value, score))
            s.least = least_stored(in, least_value(b->decoder, b->floor / objectness));
    }
}

/* For a row whose scores depend on each other. */
SHARED void offer_whole_row(struct best *b, const struct head *h, int32_t row, float objectness) {
    const struct decoder *d = b->decoder;
    int32_t first = 0, end = h->values.columns - d->background;
    if (d->background) {
        float top = -__builtin_inff();
        for (int32_t column = 0; column < end && top == top; column++) {
            const float value = real_of(&h->values, b->x, row, column);
            if (!(value <= top)) top = value, first = column;
        }
        end = first + 1;
    }
    struct softmax s = {0, 0, 0};
    if (d->activation == SOFTMAX) s = softmax_of(&h->values, b->x, row, 0, h->values.columns);
    for (int32_t column = first; column < end; column++) {
        const float value = real_of(&h->values, b->x, row, column);
        const float score = d->activation == SOFTMAX ? share_of(s, value) : activated(d, value);
        offer(b, h, row, column, value, score * objectness);
    }
}

INLINE int takes_whole_rows(const struct decoder *d) {
    return d->background || d->activation == SOFTMAX;
}

/* Only rows whose objectness is over the threshold are looked at. */
INLINE void offer_by_objectness(struct best *b, const struct head *h, const struct block *in) {
    const struct decoder *d = b->decoder;
    struct scan s = scan_of(in, b->x, in->offset, in->row_step, in->rows);
    s.least = least_stored(in, least_value(d, d->threshold));
    for (int32_t i; (i = next_of(&s)) >= 0;) {
        const int32_t row = in->row + i;
        const float objectness = activated(d, real_at(in, b->x, s.at + i * s.step));
        if (!(objectness > d->threshold)) continue;
        const struct block *part = blocks_of(&h->values, row), *end = part + h->values.across;
        if (takes_whole_rows(d)) offer_whole_row(b, h, row, objectness);
        else
            for (; part < end; part++)
                offer_line(b, h, part, row, part->column, part->columns, 0, objectness);
    }
}

/* Lines follow the order of the port's memory. */
INLINE void offer_block(struct best *b, const struct head *h, const struct block *in) {
    if (takes_whole_rows(b->decoder)) {
        for (int32_t i = 0; i < in->rows && !in->column; i++) offer_whole_row(b, h, in->row + i, 1);
    } else if (in->columns == 1 || (in->rows > 1 && in->row_step < in->column_step)) {
        for (int32_t j = 0; j < in->columns; j++)
            offer_line(b, h, in, in->row, in->column + j, in->rows, 1, 1);
    } else {
        const int32_t rows = in->row_step == in->columns * in->column_step ? in->rows : 1;
        for (int32_t i = 0; i < in->rows; i += rows)
            offer_line(b, h, in, in->row + i, in->column, rows * in->columns, 0, 1);
    }
}

/* Leaves their keys as a heap with the best on top, and returns how many there are. */
INLINE int32_t best_candidates(const struct decoder *d, ports x, uint64_t *keys) {
    struct best b = {d, x, keys, 0, d->threshold};
    for (const struct head *h = d->heads; h < d->heads + d->head_count; h++) {
        for (int32_t i = 0; i < h->objectness.count; i++)
            offer_by_objectness(&b, h, h->objectness.blocks + i);
        for (int32_t i = 0; i < h->values.count && !h->objectness.count; i++)
            offer_block(&b, h, h->values.blocks + i);
    }
    for (int32_t i = 0; i < b.count; i++) keys[i] = ~keys[i];
    make_heap(keys, b.count);
    return b.count;
}
