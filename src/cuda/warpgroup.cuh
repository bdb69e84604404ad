// What only sm_90a has: products by four warps together, which run while the warps go on.
#pragma once

#include "cuda/mbarrier.cuh"
#include "cuda/tensor_cores.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Names 64 columns of halves in shared memory, 128 bytes a token, whose 16-byte words are permuted by an
// exclusive or with token % 8. The address is a multiple of 1,024. Adding n moves on by 16 * n bytes.
DEVICE uint64_t describe_operand(uint32_t address) {
    constexpr uint64_t PERMUTED_IN_128_BYTES = 1ULL << 62, EIGHT_TOKENS_APART = (1024ULL / 16) << 32;
    return PERMUTED_IN_128_BYTES | EIGHT_TOKENS_APART | address / 16;
}

// For an operand whose tokens are summed over. Its next 64 columns lie so many 16-byte words on.
DEVICE uint64_t describe_transposed_operand(uint32_t address, int words_apart) {
    return describe_operand(address) | (uint64_t)words_apart << 16;
}

// A thread calls this between its writes to shared memory and the barrier after which products read them.
DEVICE void show_to_tensor_cores() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#define SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 1)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 2)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 4)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 8)
#define SUMS_256(i) SUMS_128(i), SUMS_128(i + 16)
#define TEN_NAMES(t)                                                                                         \
    ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19" TEN_NAMES(2) ",%30,%31"
#define NAMES_128 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39" TEN_NAMES(4) TEN_NAMES(5) ",%60,%61,%62,%63"
#define NAMES_256                                                                                            \
    NAMES_128 ",%64,%65,%66,%67,%68,%69" TEN_NAMES(7) TEN_NAMES(8) TEN_NAMES(9) TEN_NAMES(10)                \
        TEN_NAMES(11) ",%120,%121,%122,%123,%124,%125,%126,%127"

#define PRODUCT_OF(tokens)                                                                                   \
    "wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32.f16.f16 {" NAMES_##tokens "}, "

// Starts sums += a * b. Each warp's `a` and sums are as in multiply_fragments; `b` is 16 columns of an
// operand, or 16 tokens of a transposed one.
#define DEFINE_START_PRODUCT(tokens, operands)                                                               \
    template <bool TRANSPOSED = false>                                                                       \
    DEVICE void start_product(float(&sums)[tokens / 8][4], uint4 a, uint64_t b) {                            \
        asm volatile(PRODUCT_OF(tokens) operands                                                             \
                     : SUMS_##tokens(0)                                                                      \
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"((int)TRANSPOSED));                \
    }
DEFINE_START_PRODUCT(16, "{%8,%9,%10,%11}, %12, 1, 1, 1, %13;")
DEFINE_START_PRODUCT(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, %21;")
DEFINE_START_PRODUCT(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, %37;")
DEFINE_START_PRODUCT(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, %69;")
DEFINE_START_PRODUCT(256, "{%128,%129,%130,%131}, %132, 1, 1, 1, %133;")

// The same where `a` too is 16 columns of an operand, with 64 tokens. Unless it ADDS, the sums start from
// zero.
#define DEFINE_START_SHARED_PRODUCT(tokens, operands)                                                        \
    template <bool ADDS>                                                                                     \
    DEVICE void start_shared_product(float(&sums)[tokens / 8][4], uint64_t a, uint64_t b) {                  \
        asm volatile(PRODUCT_OF(tokens) operands ", 1, 1, 0, 0;"                                             \
                     : SUMS_##tokens(0)                                                                      \
                     : "l"(a), "l"(b), "n"((int)ADDS));                                                      \
    }
DEFINE_START_SHARED_PRODUCT(64, "%32, %33, %34")
DEFINE_START_SHARED_PRODUCT(128, "%64, %65, %66")

// Keeps the compiler from moving what computes or uses a register across the neighbouring asm statements.
DEVICE void pin(uint4 &four) {
    asm volatile("" : "+r"(four.x), "+r"(four.y), "+r"(four.z), "+r"(four.w));
}

template <int FRAGMENTS> DEVICE void pin(float (&sums)[FRAGMENTS][4]) {
    UNROLL
    for (int i = 0; i < FRAGMENTS; i++)
        asm volatile("" : SUMS_8(i));
}

// A group of products lies between these two.
DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Equal buffers in shared memory, which every thread walks for itself. A place is `filled` when its copies
// have landed, and `freed` when every warp that reads it is done.
template <int MAX_PLACES> struct buffer_ring {
    struct mbarriers {
        mbarrier filled[MAX_PLACES], freed[MAX_PLACES];
    } & signals;
    uint8_t *start;
    int places, place_bytes;
    int place;
    unsigned parity;

    __device__ __forceinline__ void open(int fillers, int freers) const {
        if (threadIdx.x < places)
            signals.filled[threadIdx.x].open(fillers), signals.freed[threadIdx.x].open(freers);
    }

    __device__ __forceinline__ uint8_t *await_freed() const {
        signals.freed[place].await(parity ^ 1);
        return start + place * place_bytes;
    }

    __device__ __forceinline__ uint8_t *await_filled() const {
        signals.filled[place].await(parity);
        return start + place * place_bytes;
    }

    __device__ __forceinline__ void advance() {
        if (++place == places)
            place = 0, parity ^= 1;
    }

    __device__ __forceinline__ void free_previous() const {
        signals.freed[(place ? place : places) - 1].arrive();
    }
};

// Each thread of a warpgroup gives up registers, or takes those that another has given up.
template <int REGISTERS> DEVICE void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> DEVICE void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

#endif
