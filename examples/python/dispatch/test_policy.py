import unittest

from rule import Settings, next_floor, parse_settings, rank


class DecisionTest(unittest.TestCase):
    def test_a_worker_that_fails_ranks_behind_a_busy_one(self) -> None:
        self.assertLess(rank(in_flight=1, recent_failures=0), rank(in_flight=0, recent_failures=2))

    def test_the_floor_rises_while_tasks_wait_for_polls(self) -> None:
        self.assertEqual(next_floor(4, task_wait_ms=900, poll_wait_ms=5), 5)
        self.assertEqual(next_floor(4, task_wait_ms=5, poll_wait_ms=900), 2)


class SettingsTest(unittest.TestCase):
    def test_a_setting_overrides_its_default(self) -> None:
        self.assertEqual(parse_settings("{}"), Settings(tasks=50))
        self.assertEqual(parse_settings('{"tasks": 8}'), Settings(tasks=8))

    def test_an_unknown_key_is_named(self) -> None:
        with self.assertRaisesRegex(ValueError, "unknown setting `taks`"):
            parse_settings('{"taks": 8}')

    def test_a_bad_value_is_named(self) -> None:
        for value in ["0", "1.5", "4294967296", '"8"', "true", "null"]:
            with self.subTest(value), self.assertRaisesRegex(ValueError, f"`tasks` must be .*, not {value}"):
                parse_settings(f'{{"tasks": {value}}}')
