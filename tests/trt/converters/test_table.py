from scripts.op_table import PAGE, page


def test_the_table_of_ops_is_in_step_with_the_registry():
    assert PAGE.read_text() == page(), "run: python scripts/op_table.py"
