from tests.support import chaos


def test_state_and_lists_are_exact_after_one_fault_of_each_kind(real_kafka, models_dir, tmp_path):
    result = chaos.run_chaos(
        tmp_path, seed=0, event_count=20_000, fault_count=len(chaos.FAULT_DURATIONS_S), models_directory=models_dir
    )
    assert result["kinds"] == dict.fromkeys(chaos.FAULT_DURATIONS_S, 1)
    assert [result[check] for check in chaos.CHECKS] == [0, 0, 0, 0]
