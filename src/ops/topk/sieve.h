// A test of a key's own bits that is cheaper than mapping it. Every key that maps to some bound or less
// passes. So may a few others: infinities and NaNs.
#pragma once

#include "format/keys.h"

// The bits from `first` to `first + span`, and any beyond `above`.
struct sieve {
    uint64_t first, span, above;
};

PORTABLE struct sieve sieve_of(uint64_t first, uint64_t last, uint64_t above) {
    const struct sieve sieve = {first, last - first, above};
    return sieve;
}

PORTABLE struct sieve sieve_up_to(const struct key_order *order, uint64_t bound) {
    const uint64_t sign = order->sign, all = 2 * sign - 1, infinity = order->infinity;
    const uint64_t edge = bound ^ order->flip;
    const bool descending = order->flip & 1;
    if (bound == all)
        return sieve_of(0, all, all);
    if (!infinity) {
        const uint64_t low = descending ? edge : order->flip, high = descending ? order->flip : edge;
        return low > high ? sieve_of(0, high, low - 1) : sieve_of(low, high, all);
    }
    const uint64_t distance = edge < sign ? sign - edge : edge - sign;
    const uint64_t magnitude = distance < infinity ? distance : infinity;
    if (descending) // NaNs of either sign come first
        return edge > sign ? sieve_of(magnitude, sign - 1, sign + infinity)
                           : sieve_of(0, sign + magnitude, sign + infinity);
    return edge < sign ? sieve_of(sign + magnitude, sign + infinity, all) : sieve_of(0, magnitude, sign - 1);
}
