import subprocess
import sys

import pytest

from memfence_redis.diagnostics import OnnxEmbedder, delta_s, measure_drift
from memfence_redis.errors import ConfigError

needs_extra = pytest.mark.skipif(not OnnxEmbedder.installed(), reason="needs the embed extra")


@pytest.fixture(scope="module")
def embed():
    try:
        return OnnxEmbedder()
    except ConfigError as error:  # no extra, or no way to the model
        pytest.skip(str(error))


def test_it_tells_an_answer_from_an_unrelated_passage(embed):
    question = "What is the capital of France?"
    assert measure_drift(question, "Paris is the capital of France.", embed=embed).verdict == "pass"
    assert measure_drift(question, "Knead the dough for ten minutes.", embed=embed).verdict == "stop"


def test_it_does_not_see_a_contradiction(embed):
    assert delta_s("The refund was approved.", "The refund was not approved.", embed=embed) < 0.45


def test_the_end_of_a_long_text_counts(embed):
    bread, stars = "Knead the dough and bake the bread. " * 80, "The telescope shows distant galaxies. " * 80
    assert delta_s("astronomy", bread + stars, embed=embed) < delta_s("astronomy", bread, embed=embed) - 0.1


def test_odd_texts_have_unit_vectors(embed):
    assert [sum(x * x for x in vector) for vector in embed(["", "\ud800", "東京"])] == pytest.approx([1] * 3, abs=1e-4)


def test_a_folder_gives_the_same_vectors(embed, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    for file in ("onnx/model.onnx", "tokenizer.json"):
        (tmp_path / file.split("/")[-1]).symlink_to(try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", file))
    assert OnnxEmbedder(tmp_path)(["hello"]) == embed(["hello"])


@needs_extra
def test_a_missing_or_broken_model_is_named(tmp_path):
    with pytest.raises(ConfigError, match="no folder"):
        OnnxEmbedder(tmp_path / "absent")
    with pytest.raises(ConfigError, match="lacks the model"):
        OnnxEmbedder(tmp_path)
    for file in ("model.onnx", "tokenizer.json"):
        (tmp_path / file).write_text("broken")
    with pytest.raises(ConfigError, match="Cannot load"):
        OnnxEmbedder(tmp_path)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match="`embed` extra"):
        OnnxEmbedder()


def test_importing_diagnostics_loads_no_model_library():
    code = "import sys, memfence_redis.diagnostics; print({'onnxruntime', 'tokenizers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
