"""What a study trains: a network, and the recipe by which it learns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Network:
    """An architecture.

    Attributes:
        family: "mlp", "gated" (an MLP of gated linear units), "cnn", or a torchvision model's name.
        hidden: The widths of the dense layers.
        convolutions: Each convolution's channels, kernel size and stride.
        normalise: Whether each input is brought to zero mean and unit variance, and batch
            normalisation follows each later convolution.
    """

    family: str
    hidden: tuple[int, ...] = ()
    convolutions: tuple[tuple[int, int, int], ...] = ()
    normalise: bool = False


@dataclass(frozen=True)
class Recipe:
    """How a network is trained.

    Attributes:
        optimiser: "adam", "muon", or "sgd" with momentum 0.9.
        schedule: "constant", "one_cycle", or "linear_cosine" (the ensembles paper's).
        flip: Whether to mirror half of the training images, at random.
    """

    epochs: int
    batch_size: int = 256
    learning_rate: float = 1e-3
    optimiser: str = "adam"
    schedule: str = "constant"
    flip: bool = False
