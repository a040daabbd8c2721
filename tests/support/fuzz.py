"""Seeded damage, for the parsers' property tests."""


def mutations(rng, data):
    while True:
        out = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            at, size = rng.randrange(len(out) or 1), rng.choice([1, 1, 2, 4, 8, 64])
            other = rng.randrange(len(data))
            out[at : at + size] = rng.choice(
                [b"", rng.randbytes(size), b"\xff" * size, bytes(size), data[other : other + size]]
            )
        yield bytes(out[: rng.randrange(len(out) + 1)] if rng.random() < 0.1 else out)
