"""Fourier transforms and complex numbers, which neither enter nor leave an engine."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import Dynamic, cases, raw


def _complex(d, shape):
    return tf.complex(d.tensor(shape, low=0.25), d.tensor(shape))


def _parts(z):
    """In one array, since a part that should be zero has only rounding errors."""
    return tf.stack([tf.math.real(z), tf.math.imag(z)]) if z.dtype.is_complex else z


@cases("FFT", "IFFT", "RFFT", "IRFFT", count=4)
@cases(*(f"{name}{rank}D" for name in ("FFT", "IFFT", "RFFT", "IRFFT") for rank in (2, 3)), count=2)
def transform(d, op):
    count = int(op[-2]) if op.endswith("D") else 1
    lengths = [d.randint(2, 7) for _ in range(count)] if d.number < 2 else [d.cycle(0, 0, 1024, 600)]
    shape = [*d.shape(0, 1), *lengths]
    if "R" not in op:
        return _parts(raw(op, _complex(d, shape)))
    shape[-1] += d.flip()
    return _parts(raw(op, _complex(d, shape) if op[0] == "I" else d.tensor(shape), lengths))


@cases("RFFT", count=2)
def quiet_beside_loud(d, op):
    """In TF32, the logarithm of a tone 80 dB down would be noise."""
    length = d.cycle(400, 1024)
    phase = 2 * np.pi * np.arange(length) / length
    x = d.fed([np.float32([np.sin(20 * phase) + 1e-4 * np.sin(97 * phase)] * 16)])
    return tf.math.log(tf.abs(raw(op, x, [length]))[:, 97]) / 10 + 20


@cases("IRFFT", count=2)
def masked_spectrogram(d, op):
    """Speech enhancement: there and back, with a mask from the magnitudes."""
    d.pipeline = "default"
    spectrum = tf.signal.stft(d.tensor([d.size(), 64]), 12, 4, 16)
    mask = tf.cast(tf.sigmoid(tf.abs(spectrum)), "complex64")
    return tf.signal.inverse_stft(spectrum * mask, 12, 4, 16)


@cases("RFFT", count=2)
def cepstrum(d, op):
    return tf.signal.mfccs_from_log_mel_spectrograms(d.tensor([d.size(), 10]))


@cases("Real", "Imag", "ComplexAbs", "Angle", "Conj", count=2)
@cases("Exp", "Neg", "Square", count=1)
def of_one_number(d, op):
    return _parts(raw(op, _complex(d, d.shape())))


@cases("Complex", count=4)
def from_parts(d, op):
    shape = d.shape()
    return _parts(raw(op, d.tensor(d.broadcastable(shape)), d.tensor(d.broadcastable(shape))))


@cases("AddV2", "Mul", "RealDiv", count=3)
def of_two_numbers(d, op):
    z = _complex(d, [d.size(), 2])
    other = d.cycle(_complex(d, [2]), tf.cast(d.tensor([2], low=1), z.dtype), np.complex64([1j, 2 - 1j]))
    return _parts(raw(op, z, other))


@cases("Transpose", count=2)
def moved(d, op):
    z = raw(op, _complex(d, [d.size(), 3, 2]), [0, 2, 1])
    z = tf.concat(tf.unstack(tf.pad(z, [[0, 0], [0, 0], [1, 0]]), axis=1), -1)
    return _parts(tf.reduce_sum(tf.reshape(z[:, ::-1], [-1, 2, 4]), 1))


@cases("AudioSpectrogram")
def spectrogram(d, op):
    size = d.cycle(16, 11, 640, 30)
    return raw(op, d.tensor([d.size(1, 20) + size, d.size(1, 2)]), size, d.randint(3, 9), d.flip())


@cases("Mfcc", count=3)
def mel_cepstrum(d, op):
    power = d.tensor([1, d.size(), d.cycle(257, 129, 513)], low=0)
    return raw(op, power, 16000, d.cycle(4000, 7600), d.cycle(20, 0, 125), d.cycle(40, 10), 10)


@cases("FFT2D", "IFFT2D", count=2)
def mixed_tokens(d, op):
    """FNet, on sequences of any length."""
    return _parts(raw(op, _complex(d, [d.size(), Dynamic(3, 37), 4])))
