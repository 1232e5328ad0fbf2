// The load and store wrappers of kernels/access.cuh, over memory with planted faults. See faults.py.

enum FaultKind : u64 { STUCK, TRANSITION, INVERTING, FORCING, ALIAS, RETENTION, MISREAD };

struct Fault {
    FaultKind kind;
    u64 *cell, bit, value;
    u64 *other, other_bit, trigger;

    bool get() const { return *cell >> bit & 1; }
    void set(bool to) const { *cell = (*cell & ~(1ULL << bit)) | u64(to) << bit; }
};

static std::vector<Fault> faults;
static u64 misaligned;

extern "C" void plant_faults(const Fault* planted, u64 count) { faults.assign(planted, planted + count); }

extern "C" u64 take_misaligned() { return std::exchange(misaligned, 0); }

extern "C" void dwell() {
    for (Fault& fault : faults)
        if (fault.kind == RETENTION) fault.set(fault.value);
}

inline u64* decoded(const u64* at) {
    for (Fault& fault : faults)
        if (fault.kind == ALIAS && fault.cell == at) return fault.other;
    return const_cast<u64*>(at);
}

extern "C" u64 load_word(const u64* at) {
    u64 glitch = 0;
    for (Fault& fault : faults) {
        if (fault.cell != at) continue;
        if (fault.kind == STUCK) fault.set(fault.value);
        if (fault.kind == MISREAD && !std::exchange(fault.trigger, 1)) glitch ^= 1ULL << fault.bit;
    }
    return *decoded(at) ^ glitch;
}

// The words of one access change together; couplings act after that.
extern "C" void store_words(u64* at, const u64* words, u64 count) {
    u64 before[64];
    for (u64 i = 0; i < count; ++i) before[i] = std::exchange(*decoded(at + i), words[i]);
    for (Fault& fault : faults) {
        bool coupled = fault.kind == INVERTING || fault.kind == FORCING;
        u64 i = ((u64)(coupled ? fault.other : fault.cell) - (u64)at) / 8;
        if (i >= count) continue;
        if (fault.kind == STUCK) fault.set(fault.value);
        if (fault.kind == TRANSITION && (before[i] >> fault.bit & 1) == fault.value) fault.set(fault.value);
        u64 was = before[i] >> fault.other_bit & 1, is = words[i] >> fault.other_bit & 1;
        if (coupled && was != is && is == fault.trigger) fault.set(fault.kind == FORCING ? fault.value : !fault.get());
    }
}

inline u64 reread_word(const u64* at) { return load_word(at); }

inline Pair load_pair(const u64* at) {
    misaligned += (u64)at % 16 != 0;
    return {load_word(at), load_word(at + 1)};
}

inline void store_word(u64* at, u64 word) { store_words(at, &word, 1); }

inline void store_pair(u64* at, Pair pair) {
    misaligned += (u64)at % 16 != 0;
    u64 words[] = {pair.low, pair.high};
    store_words(at, words, 2);
}
