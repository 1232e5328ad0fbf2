// The word formulas of burnin/model/patterns.py, bit for bit.
#pragma once
#include "access.cuh"

constexpr u64 GOLDEN = 0x9E3779B97F4A7C15ULL;
constexpr u64 SCRAMBLE = 0xD6E8FEB86659FD93ULL;
constexpr u64 MODULUS = 20;

enum Shape : u32 { SOLID, CHECKERBOARD, WALKING, ADDRESS, RANDOM, MODULO };

struct Fill {
    u32 shape;
    u64 key, mask;
};

INLINE u64 random_word(u64 key, u64 index) {
    u64 word = index * GOLDEN + key;
    word = (word ^ (word >> 32)) * SCRAMBLE;
    return word ^ (word >> 32);
}

INLINE u64 fill_word(Fill fill, u64 index) {
    switch (fill.shape) {
        case CHECKERBOARD: return fill.mask ^ (0 - ((index >> (fill.key & 63)) & 1));
        case WALKING: return fill.mask ^ (1ULL << ((index + fill.key) & 63));
        case ADDRESS: return fill.mask ^ (index << 3);
        case RANDOM: return fill.mask ^ random_word(fill.key, index);
        case MODULO: return fill.mask ^ (0 - (u64)(index % MODULUS == fill.key));
        default: return fill.mask;
    }
}
