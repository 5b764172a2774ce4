from support.mil_texts import save_text

from fuzz import mil


def test_the_message_is_valid_before_it_is_mutated(tmp_path):
    (path := save_text(tmp_path).with_suffix(".mlmodel")).write_bytes(mil.encode(*mil.MESSAGE))
    mil.read(path)


def test_mutated_files_give_only_our_errors(tmp_path):
    assert 0 < mil.run(range(2000), tmp_path) < 2000
