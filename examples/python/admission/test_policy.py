import unittest

from rule import Settings, parse_settings, tenant_of


class DecisionTest(unittest.TestCase):
    def test_the_header_names_the_tenant_or_else_the_namespace_does(self) -> None:
        self.assertEqual(tenant_of(team="Billing", namespace="shop"), "billing")
        self.assertEqual(tenant_of(team=None, namespace="shop"), "shop")


class SettingsTest(unittest.TestCase):
    def test_a_setting_overrides_its_default(self) -> None:
        self.assertEqual(parse_settings("{}"), Settings(rate=50))
        self.assertEqual(parse_settings('{"rate": 8}'), Settings(rate=8))

    def test_an_unknown_key_is_named(self) -> None:
        with self.assertRaisesRegex(ValueError, "unknown setting `rat`"):
            parse_settings('{"rat": 8}')

    def test_a_bad_value_is_named(self) -> None:
        for value in ["0", "1.5", "4294967296", '"8"', "true", "null"]:
            with self.subTest(value), self.assertRaisesRegex(ValueError, f"`rate` must be .*, not {value}"):
                parse_settings(f'{{"rate": {value}}}')
