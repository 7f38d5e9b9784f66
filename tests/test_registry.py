from knuckleflow import registry


def test_a_process_that_outlives_runs_loads_each_studys_plugin_as_it_is_now(tmp_path):
    def write(study, name, text):
        (tmp_path / study).mkdir(exist_ok=True)
        (tmp_path / study / f"{name}.py").write_text(text)

    def load(study, name):
        assert registry.plugin_source(f"{name}:value", tmp_path / study) == tmp_path / study / f"{name}.py"
        return registry.load({}, f"{name}:value", tmp_path / study)

    write("a", "own_part", "value = 'old'")
    write("a", "own_first", "from own_part import value")
    write("a", "own_second", "value = 'of a'")
    write("b", "own_second", "value = 'of b'")
    assert load("a", "own_first") == "old"
    write("a", "own_part", "value = 'edited'")
    assert load("a", "own_first") == "edited"
    assert [load(study, "own_second") for study in "bab"] == ["of b", "of a", "of b"]
