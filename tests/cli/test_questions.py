import json

import click
import pytest
from click.testing import CliRunner

from rareevent import lm
from rareevent.cli.questions import asking, model_argument
from tests.lm.tiny_models import tiny_checkpoint


def ask_with(*arguments):
    seen = []

    @click.command()
    @model_argument
    @asking
    def command(ask):
        seen.append((ask, model := ask.load()))
        return ask.expectations(model, lm.Entropy(), 20)

    result = CliRunner().invoke(command, [*map(str, arguments), "--max-tokens", "3", "--seed", "0"])
    return result, *(seen[0] if seen else (None, None))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    module, tokenizer = tiny_checkpoint()
    module.generation_config.update(do_sample=True, temperature=0.6, top_k=5)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content }} {% endfor %}"
        "{{ tools[0].name if tools }} {{ 'set' if enable_thinking }} {{ closing }}"
    )
    paths = [tmp_path_factory.mktemp(name) for name in ("model", "tokenizer")]
    module.save_pretrained(paths[0]), tokenizer.save_pretrained(paths[1])
    return paths[0], "--tokenizer", paths[1]


def test_every_option_of_the_law(folders):
    options = "--generation-config --top-k 4 --min-p 0.1 --repetition-penalty 1.2 --stop set"
    options += (
        " --presence-penalty 0.3 --frequency-penalty 0.4 --token-bias sun=1 --token-bias 4=-inf"
    )
    result, _, model = ask_with(*folders, "-p", "the", *options.split(), "--batch-size", 7)
    assert model.law.changes == {
        "token_bias": {2: 1, 4: float("-inf")},
        "repetition_penalty": 1.2,
        "presence_penalty": 0.3,
        "frequency_penalty": 0.4,
        "temperature": 0.6,
        "top_k": 4,
        "min_p": 0.1,
        "stop_strings": ("set",),
    }
    assert result.exit_code == 0


def test_chat_and_loading_options(folders, tmp_path):
    (tools := tmp_path / "tools.json").write_text(json.dumps([{"name": "sunset"}]))
    chat = "--system", "sun", "--thinking", "--tools", tools, "--chat-option", "closing=."
    loading = "--load-option", "attn_implementation=eager", "--device-map", "cpu"
    _, ask, model = ask_with(*folders, "-p", "the", *chat, *loading)
    assert model.start(ask.prompts, 1).prompt_ids[0].tolist() == [2, 1, 4, 3, 5]
    assert model.settings["loading"] == {"attn_implementation": "eager"}


def test_a_pair_without_its_value_is_refused(folders):
    result, _, _ = ask_with(*folders, "-p", "the", "--token-bias", "sun")
    assert result.exit_code == 2 and "NAME=VALUE" in result.output
