"""Ways to damage a file without knowing its format. Each changes a bytearray."""


def flipped_bits(content, random):
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        content[random.randrange(len(content))] ^= 1 << random.randrange(8)


def replaced_byte(content, random):
    content[random.randrange(len(content))] = random.choice([0, 1, 0x7F, 0x80, 0xFF, random.randrange(256)])


def truncated(content, random):
    del content[random.randrange(len(content)) :]


def spliced(content, random):
    source, target, length = random.randrange(len(content)), random.randrange(len(content)), random.randint(1, 24)
    content[target : target + random.choice([0, length, length])] = content[source : source + length]


WEIGHTS = {flipped_bits: 10, replaced_byte: 5, truncated: 1, spliced: 2}
