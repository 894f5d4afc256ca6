"""A lossless JPEG-LS encoder, written from ITU-T T.87, annex A.

It writes what imagecodecs' CharLS cannot be asked for: any depth, interleaving by line, preset
parameters and restart markers. CharLS must decode each result.
"""

import struct

import numpy as np

RUN_ORDERS = [0] * 4 + [1] * 4 + [2] * 4 + [3] * 4 + [4, 4, 5, 5, 6, 6, 7, 7, *range(8, 16)]


def default_thresholds(highest):
    if highest >= 128:
        factor = (min(highest, 4095) + 128) // 256
        return [factor + 2, 4 * factor + 3, 17 * factor + 4]
    factor = 256 // (highest + 1)
    return [max(2, 3 // factor), max(3, 7 // factor), max(4, 21 // factor)]


class Scan:
    def __init__(self, bits, presets):
        self.depth = bits
        self.range = 1 << bits
        self.limit = 2 * (bits + max(8, bits))
        *self.thresholds, self.reset = presets or [*default_thresholds(self.range - 1), 64]
        first = max(2, (self.range + 32) // 64)
        # The standard's A, B, C and N; and A, Nn and N for the two kinds of run interruption.
        self.contexts = {}
        self.new_context = [first, 0, 0, 1]
        self.interruptions = [[first, 0, 1], [first, 0, 1]]
        self.run_index = 0
        self.bits = []

    def put(self, value, count):
        self.bits += [value >> shift & 1 for shift in reversed(range(count))]

    def put_golomb(self, value, k, limit):
        most = limit - self.depth - 1
        if value >> k < most:
            self.put(1, (value >> k) + 1)
            self.put(value, k)
        else:
            self.put(1, most + 1)
            self.put(value - 1, self.depth)

    def reduced(self, error):
        return (error + self.range // 2) % self.range - self.range // 2

    def region(self, gradient):
        size = sum(abs(gradient) >= step for step in [1, *self.thresholds])
        return size if gradient > 0 else -size

    def put_regular(self, sample, left, above, corner, ahead):
        regions = [self.region(d) for d in (ahead - above, above - corner, corner - left)]
        sign = -1 if regions < [0, 0, 0] else 1
        key = tuple(sign * region for region in regions)
        total, bias, correction, count = self.contexts.get(key, self.new_context)
        median = sorted([left, above, left + above - corner])[1]
        predicted = min(max(median + sign * correction, 0), self.range - 1)
        error = self.reduced(sign * (sample - predicted))
        k = next(k for k in range(32) if count << k >= total)
        mapped = -error - 1 if k == 0 and 2 * bias <= -count else error
        self.put_golomb(2 * mapped if mapped >= 0 else -2 * mapped - 1, k, self.limit)

        total, bias = total + abs(error), bias + error
        if count == self.reset:
            total, bias, count = total >> 1, bias >> 1, count >> 1
        count += 1
        if bias <= -count:
            bias, correction = max(bias + count, 1 - count), max(correction - 1, -128)
        elif bias > 0:
            bias, correction = min(bias - count, 0), min(correction + 1, 127)
        self.contexts[key] = total, bias, correction, count

    def put_run(self, length, ends_row):
        while length >= 1 << RUN_ORDERS[self.run_index]:
            self.put(1, 1)
            length -= 1 << RUN_ORDERS[self.run_index]
            self.run_index = min(self.run_index + 1, 31)
        if not ends_row:
            self.put(length, 1 + RUN_ORDERS[self.run_index])
        elif length > 0:
            self.put(1, 1)

    def put_interruption(self, sample, left, above):
        kind = int(left == above)
        error = self.reduced(above - sample if left > above else sample - above)
        total, negatives, count = self.interruptions[kind]
        k = next(k for k in range(32) if count << k >= total + kind * (count >> 1))
        prefers_negative = k > 0 or 2 * negatives >= count
        mapped = 2 * abs(error) - kind - (error != 0 and (error < 0) == prefers_negative)
        self.put_golomb(mapped, k, self.limit - RUN_ORDERS[self.run_index] - 1)

        total, negatives = total + (mapped + 1 - kind >> 1), negatives + (error < 0)
        if count == self.reset:
            total, negatives, count = total >> 1, negatives >> 1, count >> 1
        self.interruptions[kind] = total, negatives, count + 1
        self.run_index = max(self.run_index - 1, 0)

    def put_row(self, samples, previous):
        """Returns the row as `previous` is, with a sample beyond each end."""
        width = len(samples)
        row = [previous[1], *samples, samples[-1]]
        x = 1
        while x <= width:
            left = row[x - 1]
            if left == previous[x - 1] == previous[x] == previous[x + 1]:
                start = x
                while x <= width and row[x] == left:
                    x += 1
                self.put_run(x - start, ends_row=x > width)
                if x <= width:
                    self.put_interruption(row[x], left, previous[x])
            else:
                self.put_regular(row[x], left, previous[x], previous[x - 1], previous[x + 1])
            x += 1
        return row

    def encode(self, pixels):
        """The channels take turns by row, each with a run index of its own."""
        _, width, channels = pixels.shape
        states = [([0] * (width + 2), 0)] * channels
        for rows in pixels.swapaxes(1, 2).tolist():
            for channel, samples in enumerate(rows):
                previous, self.run_index = states[channel]
                states[channel] = self.put_row(samples, previous), self.run_index
        return self.stuffed()

    def stuffed(self):
        """A byte after 0xff holds only 7 bits."""
        data, at = bytearray(), 0
        while at < len(self.bits) or data[-1] == 0xFF:
            count = 7 if data and data[-1] == 0xFF else 8
            data.append(int("".join(map(str, self.bits[at : at + count])).ljust(count, "0"), 2))
            at += count
        return bytes(data)


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


def encode(pixels, bits, by_line=False, presets=None, restart=None):
    """`pixels` are unsigned, and [H, W] or [H, W, C]. `presets` are T1, T2, T3 and RESET."""
    import imagecodecs

    pixels = pixels.reshape(*pixels.shape[:2], -1)
    height, width, channels = pixels.shape
    components = b"".join(bytes([channel + 1, 0x11, 0]) for channel in range(channels))
    frame = struct.pack(">BHHB", bits, height, width, channels) + components
    data = b"\xff\xd8" + segment(0xF7, frame)
    if presets:
        data += segment(0xF8, struct.pack(">B5H", 1, 2**bits - 1, *presets))
    if restart:
        data += segment(0xDD, struct.pack(">H", restart))
    for scan in [range(channels)] if by_line else [[channel] for channel in range(channels)]:
        listed = b"".join(bytes([channel + 1, 0]) for channel in scan)
        data += segment(0xDA, bytes([len(scan)]) + listed + bytes([0, by_line, 0]))
        for index, rows in enumerate(np.split(pixels, range(0, height, restart or height)[1:])):
            data += bytes([0xFF, 0xD0 + (index - 1) % 8]) if index else b""
            data += Scan(bits, presets).encode(rows[..., scan])
    data += b"\xff\xd9"
    theirs = imagecodecs.jpegls_decode(data)
    theirs = np.moveaxis(theirs, 0, 2) if theirs.shape == (3, height, width) else theirs
    assert np.array_equal(theirs.reshape(pixels.shape), pixels)
    return data
