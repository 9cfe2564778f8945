import itertools

import numpy as np
import pytest

from rareevent import lm
from tests.lm.tiny_models import tiny_checkpoint, tiny_model


@pytest.mark.parametrize("kind", ["word", "byte", "piece"])
def test_spliced_texts_are_the_decoded_texts(kind):
    vocabulary = tiny_model("gpt2", kind).vocabulary
    tokens = np.array(list(itertools.product(range(vocabulary.size), repeat=4)))
    lengths = np.minimum(np.arange(len(tokens)) % 23, 4)
    expected = vocabulary.decode([row[:end] for row, end in zip(tokens, lengths, strict=True)])
    assert vocabulary.texts(tokens, lengths) == expected
    assert (vocabulary._splicer is None) == (kind == "word")


def test_a_prompt_that_ends_in_a_space_is_warned_of_and_used_as_given():
    model = tiny_model("gpt2", "byte")
    with pytest.warns(UserWarning, match="ends in a space"):
        assert model.start(" the ", 1).prompt_ids[0].tolist() == [1, 7]


@pytest.mark.filterwarnings("error")
def test_a_space_that_splits_no_token_is_not_warned_of():
    lm.TableModel(["a", " "], [0.5, 0.5]).start("a ", 1)
    tiny_model("gpt2", "word").start("the ", 1)
    tiny_model("gpt2", "byte").start([1, 7], 1)


def test_chat_templates_take_their_options():
    module, tokenizer = tiny_checkpoint()
    tokenizer.chat_template = "{{ tools[0].name if tools }} the {{ 'set' if enable_thinking }}"
    plain, chat = lm.load(module, tokenizer), [{"role": "user", "content": ""}]
    model = plain.with_chat(tools=[{"name": "sun"}], enable_thinking=True)
    assert [each.start(chat, 1).prompt_ids[0].tolist() for each in (plain, model)] == [
        [1],
        [2, 1, 3],
    ]
    assert model.settings["chat"]["enable_thinking"] and "chat" not in plain.settings
