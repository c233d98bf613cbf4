"""The networks and recipes that the studies use. In each table, the main network comes first."""

from fairens.training.plan import Network, Recipe

ADULT_NETWORKS = {
    "MLP": Network("mlp", hidden=(128, 128)),
    "tiny MLP": Network("mlp", hidden=(16, 16)),
    "small MLP": Network("mlp", hidden=(48, 48)),
    "gated MLP": Network("gated", hidden=(32, 32)),
}
ADULT = Recipe(epochs=20)


def for_table(rows: int) -> Recipe:
    """Adult's recipe, with smaller batches where so few training rows would give too few steps."""
    return Recipe(ADULT.epochs, batch_size=min(max(rows // 16, 8), ADULT.batch_size))


FASHION_NETWORK = Network("cnn", hidden=(64,), convolutions=((16, 4, 4), (32, 3, 2)))
FASHION = Recipe(epochs=10, keep_best=True)

FACE_NETWORKS = {
    "CNN": Network("cnn", (128,), ((16, 4, 2), (32, 2, 2), (64, 2, 2)), normalise=True),
    "tiny CNN": Network("cnn", (16,), ((8, 4, 2), (8, 2, 2), (16, 2, 2)), normalise=True),
    "small CNN": Network("cnn", (48,), ((8, 4, 2), (16, 2, 2), (32, 2, 2)), normalise=True),
    "MLP": Network("mlp", (128, 64), normalise=True),
}
FACES = Recipe(6, 512, learning_rate=0.05, optimiser="muon", schedule="one_cycle", flip=True)
# Users' image sets are often small, so this takes more steps, and guards against overfitting.
OWN_IMAGES = Recipe(20, 64, 0.02, optimiser="muon", schedule="one_cycle", flip=True, keep_best=True)

PAPER_NETWORKS = {
    "ResNet50": Network("resnet50"),
    "ResNet18": Network("resnet18"),
    "ResNet34": Network("resnet34"),
    "RegNet-Y 800MF": Network("regnet_y_800mf"),
    "EfficientNetV2-S": Network("efficientnet_v2_s"),
}
PAPER_FACES = Recipe(100, learning_rate=0.01, optimiser="sgd", schedule="linear_cosine", flip=True)
PAPER_CHEXPERT = Recipe(
    30, learning_rate=0.01, optimiser="sgd", schedule="linear_cosine", flip=True
)
