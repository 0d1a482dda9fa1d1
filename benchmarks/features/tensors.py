"""Making and converting tensors and models."""

import numpy as np

import polyad
from benchmarks.features import inputs
from benchmarks.features.feature import Race, listing

FEATURES = []
feature = listing(FEATURES)


@feature("SparseTensor", "pyttb")
def summing(size, seed, folder):
    import pyttb

    tensor = inputs.counts(size, seed)
    coords = np.repeat(tensor.coords.astype(np.int64), tensor.values.astype(int), axis=0)
    coords, ones = np.random.default_rng(seed).permutation(coords), np.ones((len(coords), 1))
    return Race(
        lambda: polyad.SparseTensor(coords, ones, tensor.shape),
        lambda: pyttb.sptensor.from_aggregator(coords, ones, tensor.shape),
    )


def _mostly_zero(size, seed):
    return np.random.default_rng(seed).poisson(0.1, inputs.dense(size, seed)[0].shape) * 1.0


@feature("SparseTensor.from_dense", "pyttb")
def from_dense(size, seed, folder):
    import pyttb

    array = _mostly_zero(size, seed)
    return Race(lambda: polyad.SparseTensor.from_dense(array), pyttb.tensor(array).to_sptensor)


@feature("SparseTensor.to_dense", "pyttb")
def to_dense(size, seed, folder):
    tensor = polyad.SparseTensor.from_dense(_mostly_zero(size, seed))
    return Race(tensor.to_dense, inputs.as_pyttb(tensor).full)


@feature("SparseTensor.marginal", "pyttb")
def marginal(size, seed, folder):
    tensor = inputs.counts(size, seed)
    theirs = inputs.as_pyttb(tensor)
    return Race(lambda: tensor.marginal(1), lambda: theirs.collapse(np.array([0, 2])))


@feature("DenseTensor", "pyttb")
def wrapping(size, seed, folder):
    import pyttb

    array, _ = inputs.dense(size, seed)
    return Race(lambda: polyad.DenseTensor(array), lambda: pyttb.tensor(array))


@feature("planted", "pyttb")
def planted(size, seed, folder):
    from pyttb.create_problem import CPProblem, create_problem

    shape, rank, events = inputs.recipe(size, seed)
    problem = CPProblem(
        shape,
        num_factors=rank,
        factor_generator=np.random.default_rng(seed).random,
        sparse_generation=events,
    )
    return Race(
        lambda: polyad.planted(shape, rank, events, seed=seed), lambda: create_problem(problem)
    )


@feature("Model", "pyttb")
def model(size, seed, folder):
    import pyttb

    weights, factors = inputs.long_model(size, seed)
    return Race(lambda: polyad.Model(weights, factors), lambda: pyttb.ktensor(factors, weights))


@feature("Model.normalised", "pyttb")
def normalised(size, seed, folder):
    model = inputs.long_model(size, seed)
    theirs = model.to_pyttb()
    return Race(model.normalised, lambda: theirs.copy().normalize(normtype=1))


@feature("Model.largest_first", "pyttb")
def largest_first(size, seed, folder):
    model = inputs.long_model(size, seed)
    theirs = model.to_pyttb()
    return Race(model.largest_first, lambda: theirs.extract(np.argsort(-theirs.weights)))


@feature("Model.values_at", "pyttb")
def values_at(size, seed, folder):
    tensor = inputs.counts(size, seed)
    model, mask = inputs.random_model(tensor.shape, seed), inputs.as_pyttb(tensor)
    theirs = model.to_pyttb()
    return Race(lambda: model.values_at(tensor.coords), lambda: theirs.mask(mask))


@feature("Model.to_dense", "TensorLy")
def model_to_dense(size, seed, folder):
    _, model = inputs.dense(size, seed)
    return Race(model.to_dense, model.to_tensorly().to_tensor)


@feature("Model.to_pyttb, to_tensorly and back")
def exchange(size, seed, folder):
    model = inputs.long_model(size, seed)
    return Race(lambda: polyad.read_model(polyad.read_model(model.to_pyttb()).to_tensorly()))


@feature("match_score", "pyttb")
def match_score(size, seed, folder):
    first, second = inputs.long_model(size, seed), inputs.long_model(size, seed, other=1)
    one, other = first.to_pyttb(), second.to_pyttb()
    return Race(lambda: polyad.match_score(first, second), lambda: one.score(other))
