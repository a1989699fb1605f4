from pathlib import Path

from support import interface

RELEASED = Path(__file__).with_name("released_interface.txt").read_text().splitlines()


def test_every_released_command_flag_function_and_field_is_still_there():
    assert RELEASED
    assert sorted(set(RELEASED) - set(interface.facts())) == []
