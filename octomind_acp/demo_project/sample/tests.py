import unittest

from durations import parse_duration  # type: ignore[import-not-found]


class ParseDuration(unittest.TestCase):
    def test_one_unit(self) -> None:
        self.assertEqual(parse_duration("90s"), 90)

    def test_several_units(self) -> None:
        self.assertEqual(parse_duration("1h30m"), 5400)
