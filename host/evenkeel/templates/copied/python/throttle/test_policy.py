import unittest
from dataclasses import dataclass

from rule import Settings, parse_settings, tick


@dataclass
class Namespace:
    id: str
    pending: int


def run(*ticks: dict[str, int]) -> list[list[str]]:
    """Returns each tick's list, given its pending counts. Carries memory along as the host does."""
    memory = [b"" for _ in ticks[0]]
    lists = []
    for counts in ticks:
        namespaces = [Namespace(name, pending) for name, pending in counts.items()]
        listed, memory = tick(Settings(pending=10, calm_ticks=2), namespaces, memory)
        lists.append(listed)
    return lists


FLOOD = {"a": 10, "b": 0}
CALM = {"a": 9, "b": 0}


class DecisionTest(unittest.TestCase):
    def test_those_at_the_limit_are_listed_worst_first(self) -> None:
        self.assertEqual(run({"a": 10, "b": 9, "c": 30}), [["c", "a"]])

    def test_a_lone_namespace_is_not_listed(self) -> None:
        self.assertEqual(run({"a": 1000}), [[]])

    def test_calm_ticks_release_a_namespace(self) -> None:
        self.assertEqual(run(FLOOD, CALM, CALM, CALM), [["a"], ["a"], [], []])

    def test_a_relapse_restarts_the_count(self) -> None:
        self.assertEqual(run(FLOOD, CALM, FLOOD, CALM, CALM), [["a"], ["a"], ["a"], ["a"], []])


class SettingsTest(unittest.TestCase):
    def test_a_setting_overrides_its_default(self) -> None:
        self.assertEqual(parse_settings("{}"), Settings(pending=100, calm_ticks=5))
        self.assertEqual(parse_settings('{"calm_ticks": 8}'), Settings(pending=100, calm_ticks=8))

    def test_an_unknown_key_is_named(self) -> None:
        with self.assertRaisesRegex(ValueError, "unknown setting `calm`"):
            parse_settings('{"calm": 8}')

    def test_a_bad_value_is_named(self) -> None:
        for value in ["0", "1.5", "4294967296", '"8"', "true", "null"]:
            with self.subTest(value), self.assertRaisesRegex(ValueError, f"`pending` must be .*, not {value}"):
                parse_settings(f'{{"pending": {value}}}')
