import numpy as np
import pytest

from pcssl.datasets import build_dataset
from pcssl.errors import PcsslError


def shapes(**settings):
    base = dict(type="ProceduralShapes", train_size=125, test_size=60, num_points=8)
    return build_dataset({**base, **settings}, [])


def test_a_fraction_is_stratified_nested_and_seeded(tmp_path):
    labels = np.repeat([0, 1, 2], [100, 40, 3])
    np.savez(tmp_path / "train.npz", points=np.random.rand(143, 2, 3), labels=labels)

    def drawn(fraction, seed):
        return build_dataset(
            dict(type="ArrayDataset", root=tmp_path, fraction=fraction, seed=seed), []
        )

    assert np.bincount(drawn(0.1, 0).labels).tolist() == [10, 4, 1]
    assert set(drawn(0.1, 0).ids) < set(drawn(0.3, 0).ids)
    assert drawn(0.1, 0).ids == drawn(0.1, 0).ids != drawn(0.1, 1).ids
    assert all(labels[int(sample.id.split("/")[1])] == sample.label for sample in drawn(0.1, 0))


@pytest.mark.parametrize("splits", [("train", "test"), ("fit", "val")])
def test_an_episode_has_the_same_classes_on_both_sides_and_differs_by_fold(splits):
    seen = set()
    for fold in range(5):
        episode = dict(ways=4, shots=3, queries=2, fold=fold)
        support, query = (shapes(split=split, episode=episode) for split in splits)
        assert support.classes == query.classes and not set(support.ids) & set(query.ids)
        for dataset, count, split in ((support, 3, splits[0]), (query, 2, splits[1])):
            assert np.bincount(dataset.labels).tolist() == [count] * 4
            assert (
                set(dataset.ids) <= set(shapes(split=split).ids)
                and len(set(dataset.ids)) == 4 * count
            )
            assert all(
                set(sample.cloud.fields["label"]) <= set(dataset.parts[sample.label])
                for sample in dataset
            )
            assert all(f"/{dataset.classes[sample.label]}_" in sample.id for sample in dataset)
        seen.add(tuple(support.classes))
    assert len(seen) > 3


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (dict(ways=13, shots=1), "episode.ways is 13, and the data has 12 classes"),
        (dict(ways=2, shots=11), "episode.shots is 11, but the class 'goblet' has 10 .* train"),
        (dict(ways=2, shots=1), "episode.queries is 20, but the class 'airplane' has 5 .* test"),
        (dict(ways=2, shot=1), "Did you mean 'shots'"),
    ],
)
def test_an_episode_that_the_data_cannot_fill_is_refused(episode, message):
    with pytest.raises(PcsslError, match=message):
        shapes(episode=episode)


def test_generated_parts_belong_to_their_category_and_lie_where_they_should():
    dataset = shapes(num_points=600, max_tilt=0, max_noise=0, train_size=24)
    assert sorted(part for own in dataset.parts for part in own) == list(range(32))
    for sample in dataset:
        assert set(sample.cloud.fields["label"]) == set(dataset.parts[sample.label])
    chair = dataset[dataset.classes.index("chair")]
    back, leg, seat = (
        chair.cloud.points[chair.cloud.fields["label"] == part, 2].mean()
        for part in dataset.parts[chair.label]
    )
    assert leg < seat < back
