from tests.support import replay_cost


def test_final_lists_of_a_real_data_replay_match_the_recommend_command(
    shared_data, real_trips_split, cluster, topics, tmp_path
):
    result = replay_cost.measure_replay_cost(shared_data / "trips", tmp_path, cluster, topics, real_trips_split)
    assert result["equal_lists"] == result["users"] > 4000
    assert result["events"] > 50_000
