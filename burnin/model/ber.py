"""NVLink bit error rates, which the driver packs into an integer."""

_NO_ERRORS = 0xFFF  # 15e-255


def decode_ber(packed: int) -> float | None:
    """Bits 8 to 11 are the mantissa, and bits 0 to 7 the negated exponent.

    None for what is no rate: a sentinel, or the packed words of several links added together.
    """
    if not 0 <= packed <= _NO_ERRORS:
        return None
    rate = 0.0 if packed == _NO_ERRORS else float(f"{packed >> 8}e-{packed & 0xFF}")
    return rate if rate <= 1 else None
