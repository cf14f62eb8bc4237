import numpy as np
import torch

from lilymix import CaptionEncoder
from lilymix.models.lily import Node
from lilymix.tours.tour import Tour
from lilymix.vln.checkpoints.initialization import adapt_to_features, centre_features, fit_to_captions, new_lily
from lilymix.vln.checkpoints.small_model import (
    init_language_head,
    init_turns_and_order,
    init_visual_projection,
)
from lilymix.vln.checkpoints.word_space import init_words
from tests.support.frames import ROOMS, make_frames
from tests.support.lily import save_tiny_bert, tiny_lily


def test_an_unseen_houses_frames_start_nearest_to_their_rooms_names(tmp_path):
    torch.manual_seed(0)
    model, processor = new_lily("small", save_tiny_bert(tmp_path), feature_size=64)
    unseen, *seen = (Tour.from_table(make_frames(f"house{i}", feature_size=64, rooms=ROOMS)) for i in range(6))
    features = np.concatenate([tour.features for tour in seen])
    centre_features(model, features)
    init_visual_projection(model, processor, features, np.concatenate([tour.room_probs for tour in seen]), ROOMS)

    embeddings, words = model.lily.visual_embeddings, model.lily.text_embeddings.words.weight
    frames = embeddings.features(torch.tensor(unseen.features) - embeddings.feature_mean)
    names = torch.stack([words[ids[1:-1]].mean(0) for ids in processor.tokenize(ROOMS)])
    nearest = (frames @ torch.nn.functional.normalize(names - names.mean(0)).T).argmax(1).numpy()
    assert (nearest == unseen.room_probs.argmax(1)).mean() > 0.9


def test_the_language_head_starts_at_the_words_frequencies():
    model = tiny_lily()
    init_language_head(model, np.array([7] * 3000 + [9] * 1000))
    expected = torch.tensor([0.75, 0.25])
    torch.testing.assert_close(model.language_head.decoder.bias.softmax(0)[[7, 9]], expected, atol=1e-3, rtol=0)


def test_compressed_word_vectors_keep_the_distances_of_flat_data():
    model = tiny_lily()
    words = model.lily.text_embeddings.words.weight
    vectors = torch.randn(len(words), 3) @ torch.randn(3, 40) + 5
    init_words(model, vectors, torch.full((len(words),), 1 / len(words)))
    kept, original = torch.pdist(words), torch.pdist(vectors)
    torch.testing.assert_close(kept / kept.mean(), original / original.mean(), atol=1e-4, rtol=0)


def test_captions_start_nearest_to_their_own_words_also_in_a_model_from_another_encoder(tmp_path):
    bert = save_tiny_bert(tmp_path)
    encoder = CaptionEncoder(bert)
    model, processor = new_lily("small", bert, feature_size=16, encoder_name="clip")
    assert not fit_to_captions(model, processor, ["Go."], bert)
    adapt_to_features(model, encoder.feature_size, encoder.name)
    assert fit_to_captions(model, processor, ["Go."], bert)

    rooms = ["kitchen", "bedroom", "bathroom", "hallway", "office", "stairs"]
    views = model.lily.visual_embeddings.features(torch.from_numpy(encoder.embed(rooms)))
    words = model.lily.text_embeddings.words.weight[[ids[1] for ids in processor.tokenize(rooms)]]
    assert torch.cosine_similarity(views, words).min() > 0.9


def test_a_turn_starts_nearer_to_its_own_word_than_to_the_opposite(tmp_path):
    model, processor = new_lily("small", save_tiny_bert(tmp_path), feature_size=4)
    init_turns_and_order(model, processor)
    nodes = [Node(np.zeros((1, 4)), next_heading=turn) for turn in (-np.pi / 2, np.pi / 2)]
    inputs = processor(["left", "right"], [[node] for node in nodes])
    views = model.lily.visual_embeddings(inputs.visual_features, inputs.visual_locations, inputs.node_ids)[:, 0]
    words = model.lily.text_embeddings.words(inputs.input_ids[:, 1])
    assert (views @ words.T).argmax(1).tolist() == [0, 1]
