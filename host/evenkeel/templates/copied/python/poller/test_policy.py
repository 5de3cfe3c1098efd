import unittest

from rule import Settings, parse_settings, should_withhold


def withholds(proposed: int, reported: int, sent: int = 0) -> bool:
    return should_withhold(Settings(pollers=10), proposed=proposed, reported_target=reported, sent_since_report=sent)


class DecisionTest(unittest.TestCase):
    def test_a_pool_grows_up_to_the_limit(self) -> None:
        self.assertFalse(withholds(+1, reported=9))
        self.assertTrue(withholds(+1, reported=10))

    def test_deltas_sent_since_the_report_count(self) -> None:
        self.assertTrue(withholds(+1, reported=8, sent=2))
        self.assertFalse(withholds(+1, reported=10, sent=-1))

    def test_only_growth_is_withheld(self) -> None:
        self.assertFalse(withholds(0, reported=20))
        self.assertFalse(withholds(-1, reported=20))


class SettingsTest(unittest.TestCase):
    def test_a_setting_overrides_its_default(self) -> None:
        self.assertEqual(parse_settings("{}"), Settings(pollers=50))
        self.assertEqual(parse_settings('{"pollers": 8}'), Settings(pollers=8))

    def test_an_unknown_key_is_named(self) -> None:
        with self.assertRaisesRegex(ValueError, "unknown setting `polers`"):
            parse_settings('{"polers": 8}')

    def test_a_bad_value_is_named(self) -> None:
        for value in ["0", "1.5", "4294967296", '"8"', "true", "null"]:
            with self.subTest(value), self.assertRaisesRegex(ValueError, f"`pollers` must be .*, not {value}"):
                parse_settings(f'{{"pollers": {value}}}')
