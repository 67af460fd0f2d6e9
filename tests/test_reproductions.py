from numpy.testing import assert_allclose

from benchmarks import published, table1


def test_table_1_at_400_features(shared_data, tmp_path):
    ours = table1.accuracies(shared_data, 400, tmp_path, ["Source", "1D OT"])
    for method in ours:
        assert_allclose(ours[method], published.SVM[400][method], atol=0.002)
