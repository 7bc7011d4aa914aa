from support.fuzzing import check_mutations


def test_mutated_objects_and_libraries_link_or_are_refused():
    check_mutations("link", 400)
