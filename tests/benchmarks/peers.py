"""What the benchmarks need to give a peer the same scores as ours."""

from sklearn.base import BaseEstimator


class Passthrough(BaseEstimator):
    """A model whose score is its first feature, since fairlearn wants a model and not scores."""

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return X[:, 0]
