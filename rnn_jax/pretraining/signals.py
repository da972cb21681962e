"""The random signals that simulated series are made of. Most have a variance near 1."""

import numpy as np
from scipy.signal import lfilter


class Signals:
    """Each call draws a new signal of `length` steps. Scales and periods are in steps."""

    def __init__(self, rng: np.random.Generator, length: int) -> None:
        self.rng, self.length, self.time = rng, length, np.arange(length)
        self.tails = (2.5, 4.0, 8.0, 0.0, 0.0)[rng.integers(5)]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def size(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.rng.random()

    def noise(self) -> np.ndarray:
        if not self.tails:
            return self.rng.standard_normal(self.length)
        return self.rng.standard_t(self.tails, self.length) * (1 - 1 / self.tails)

    def wander(self, scale: float, smooth: float = 0) -> np.ndarray:
        """Stationary, with a memory of `scale` steps, and smoothed over `smooth`."""
        keep, x = np.exp(-1 / scale), self.noise()
        x *= (1 - keep**2) ** 0.5
        x[0] = self.rng.standard_normal()
        x = lfilter([1], [1, -keep], x)
        if not smooth:
            return x
        keep = np.exp(-1 / smooth)
        return (x[0] + lfilter([1 - keep], [1, -keep], x - x[0])) * (1 + smooth / scale) ** 0.5

    def walk(self) -> np.ndarray:
        """Its steps have variance 1, and may echo, or come in calm and wild stretches."""
        steps = self.noise()
        if self.chance(0.35):
            steps = lfilter([1], [1, -self.between(-0.3, 0.7)], steps)
        return np.cumsum(steps * self.volatility())

    def volatility(self) -> np.ndarray | float:
        if self.chance(0.55):
            return 1.0
        return np.exp(self.wander(self.size(8, 200)).clip(-3, 3) * self.between(0.1, 0.6))

    def swings(self, period: float) -> np.ndarray:
        """An irregular cycle, as of business."""
        radius = np.exp(-1 / (period * self.size(0.25, 4)))
        poles = [1, -2 * radius * np.cos(2 * np.pi / period), radius**2]
        x = lfilter([1], poles, self.rng.standard_normal(self.length + int(2 * period)))
        return x[-self.length :] / x.std()

    def trend(self, scale: float) -> np.ndarray:
        """It mostly rises, by about 1 in `scale` steps, and may break or level."""
        slope = np.full(self.length, abs(self.rng.standard_normal()) * (1 - 2 * self.chance(0.22)))
        if self.chance(0.8):
            slope += self.wander(scale * self.size(0.7, 20)) * self.size(0.1, 1.5)
        for _ in range(self.rng.poisson(0.6)):
            slope[self.rng.integers(self.length) :] *= self.rng.normal(0.4, 0.9)
        if self.chance(0.12):
            slope *= 2 / np.cosh((self.time / self.length - self.rng.random()) * self.size(2, 10))
        return np.cumsum(slope) / scale

    def events(self, rate: float) -> np.ndarray:
        """Mostly 0. They may all have one sign."""
        sizes = np.zeros(self.length)
        at = self.rng.integers(self.length, size=self.rng.poisson(rate * self.length))
        drawn = self.rng.standard_t(4, len(at))
        sizes[at] = drawn if self.chance(0.4) else (0.5 + abs(drawn)) * (1 - 2 * self.chance(0.35))
        return sizes

    def shocks(self, rate: float, scale: float) -> np.ndarray:
        """Events that fade, or that last for a while and then end."""
        if self.chance(0.7):
            return lfilter([1], [1, -np.exp(-1 / scale)], self.events(rate))
        return np.convolve(self.events(rate), np.ones(1 + int(scale)))[: self.length]

    def regimes(self, scale: float) -> np.ndarray:
        """Plateaus at a few levels, or at ever new ones."""
        levels = self.rng.standard_normal(self.rng.integers(2, 5) if self.chance(0.6) else 64)
        spell = np.cumsum(self.rng.random(self.length) < 1 / scale)
        return self.rng.choice(levels, spell[-1] + 1)[spell]

    def profile(self, period: float) -> np.ndarray:
        """One cycle, with mean 0: harmonics, peaks, a pulse, a sawtooth, or free values."""
        count, kind = round(period), self.rng.random()
        phase = (np.arange(count) / count + self.rng.random()) % 1
        if kind < (0.4 if count <= 13 else 0.06):
            shape = self.rng.standard_t(3, count)
        elif kind < 0.62:
            waves = np.arange(1, count // 2 + 1.0) ** -self.between(0.7, 2.8)
            drawn = self.rng.standard_normal((2, len(waves)))
            shape = np.fft.irfft(np.r_[0, waves * (drawn[0] + 1j * drawn[1])], count)
            if self.chance(0.25):
                shape = np.tanh(shape / shape.std() * self.between(0.7, 3) + self.rng.normal())
        elif kind < 0.85:
            shape = np.zeros(count)
            for _ in range(self.rng.integers(1, 5)):
                apart = abs((phase - self.between(0.25, 0.8) + 0.5) % 1 - 0.5)
                width = max(self.size(0.025, 0.25), 0.4 / count)
                shape += self.size(0.3, 1) * np.exp(-((apart / width) ** 2))
        elif kind < 0.96:
            edge = (self.between(0.05, 0.35) - abs(phase - 0.5)) / self.size(0.005, 0.15)
            shape = edge.clip(-1, 1) * (1 - 2 * self.chance(0.3))
        else:
            shape = phase ** self.size(0.5, 2) * (1 - 2 * self.chance(0.5))
        return (shape - shape.mean()) / (shape.std() + 1e-9)

    def repeated(self, shape: np.ndarray, period: float, time: np.ndarray) -> np.ndarray:
        at = time % period * (len(shape) / period)
        return np.interp(at, np.arange(len(shape) + 1), np.append(shape, shape[0]))

    def season(self, period: float, steadiness: float = 1) -> np.ndarray:
        """A profile that repeats, while its shape, strength and timing may drift."""
        time = self.time.astype(float)
        if period > 20 and self.chance(0.25):
            time += (
                self.wander(period * self.size(0.5, 8), period / 2)
                * period
                * self.size(0.003, 0.04)
            )
        x = self.repeated(self.profile(period), period, time)
        for _ in range(self.rng.integers(3)):
            strength = self.wander(period * self.size(1, 60), period) * self.size(0.05, 0.6)
            x += self.repeated(self.profile(period), period, time) * strength / steadiness
        if self.chance(0.55):
            swell = self.wander(period * self.size(0.5, 30), period / 2).clip(-3, 3)
            x *= np.exp(swell * self.size(0.04, 0.45) / steadiness)
        if self.chance(0.3):  # each phase also goes its own way
            count = round(period)
            own = self.rng.standard_normal((self.length // count + 1, count))
            own = lfilter([1], [1, -self.between(0.5, 1)], own, axis=0).ravel()[: self.length]
            x += own * self.size(0.02, 0.25) / steadiness * (period == count <= 24)
        return x
