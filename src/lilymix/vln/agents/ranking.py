"""Re-ranking candidate paths with `LilyForPathRanking`."""

import sys
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from transformers import BatchFeature

from lilymix.errors import LilymixError
from lilymix.models.lily import LilyConfig, LilyForPathRanking, LilyProcessor, Node
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.vln.environment import Environment
from lilymix.vln.matterport.annotations import Query, VLNEpisode, optional_ids
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.vln.matterport.predictions import Candidates, Prediction, path_from_start

# Padded visual tokens in one forward pass: the 30 candidates of an instruction with the original's 101 regions a node.
TOKEN_BUDGET = 32_768
# The original cuts a path at this many nodes, and an instruction at this many tokens with [CLS] and [SEP].
ORIGINAL_NODES, ORIGINAL_TOKENS = 8, 60


def candidate_paths(graph: Graph, query: Query, candidates: Candidates, source: str) -> list[list[int]]:
    return [path_from_start(graph, query, path, source) for path in candidates.paths]


def check_lengths(paths: Sequence[Sequence[int]], max_nodes: int, where: str) -> None:
    if (longest := max(map(len, paths))) > max_nodes:
        raise LilymixError(f"{where}: a path has {longest} viewpoints; the limit is {max_nodes}.")


def ranked_queries(
    episodes: Sequence[VLNEpisode],
    candidates: Mapping[str, Candidates],
    graphs: Graphs,
    config: LilyConfig,
    source: str,
) -> list[Query]:
    """The queries to rank. Each needs candidates that can be walked from its start and that fit the model."""
    left_out = optional_ids(episodes) - candidates.keys()
    queries = [episode.query for episode in episodes if episode.instr_id not in left_out]
    for query in queries:
        if query.instr_id not in candidates:
            raise LilymixError(
                f"{source} has no candidates for instruction {query.instr_id}. Give this split's file; "
                "`lilymix vln predict --num_beams 30` with a navigation model writes one."
            )
        paths = candidate_paths(graphs[query.scan], query, candidates[query.instr_id], source)
        if not config.original_inputs:
            check_lengths(paths, config.max_nodes, f"{source}, instruction {query.instr_id}")
    return queries


def refuse_nan(scores: torch.Tensor) -> torch.Tensor:
    """Among NaNs the first choice would win, and a broken ranker would score as well as the search before it."""
    if scores.isnan().any():
        raise LilymixError("The model's scores are not numbers: its training diverged. Use a lower --learning_rate.")
    return scores


class Ranker:
    """Gets `Query`s and candidates, neither of which holds a goal."""

    def __init__(self, model: LilyForPathRanking, processor: LilyProcessor, env: Environment) -> None:
        self.model, self.processor, self.env = model, processor, env

    @torch.no_grad()
    def score(self, queries: Sequence[Query], candidates: Mapping[str, Candidates]) -> list[list[float]]:
        """The model's score for each candidate of each query."""
        texts, paths, counts = [], [], []
        for query in queries:
            nodes = self._nodes(query, candidates[query.instr_id])
            paths += nodes
            texts += [query.instruction] * len(nodes)
            counts.append(len(nodes))
        longest = max(sum(len(node.features) + 1 for node in path) for path in paths)
        size = max(1, TOKEN_BUDGET // longest)
        if size >= counts[0] and len(set(counts)) == 1:
            size -= size % counts[0]  # keep an instruction's candidates together, so that its text is encoded once
        scores = [
            self.model(**self._inputs(texts[at : at + size], paths[at : at + size]).to(self.model.device)).logits
            for at in range(0, len(paths), size)
        ]
        return [part.tolist() for part in refuse_nan(torch.cat(scores).float().cpu()).split(counts)]

    def _nodes(self, query: Query, candidates: Candidates) -> list[list[Node]]:
        graph, config = self.env.graphs[query.scan], self.model.config
        paths = candidate_paths(graph, query, candidates, "The candidates")
        if not config.original_inputs:
            return [self.env.path_nodes(graph, path, query.heading, config.views_per_node)[0] for path in paths]
        # The original's candidates end by repeating their last viewpoint, and it keeps that as a node.
        paths = [[graph.index[name] for name in path[: ORIGINAL_NODES + 1]] for path in candidates.paths]
        return [self.env.path_nodes(graph, path, query.heading, sys.maxsize)[0][:ORIGINAL_NODES] for path in paths]

    def _inputs(self, texts: Sequence[str], paths: Sequence[Sequence[Node]]) -> BatchFeature:
        if not self.model.config.original_inputs:
            return self.processor(texts, paths)
        text = self.processor.tokenizer(
            list(texts), truncation=True, max_length=ORIGINAL_TOKENS, padding=True, return_token_type_ids=False
        )
        # A node's mean is over all its regions, even those that there is no room for.
        places = [np.concatenate([np.arange(len(node.features) + 1) for node in path]) for path in paths]
        kept = pad_rows([place <= self.model.config.views_per_node for place in places])
        return BatchFeature({**text, **self.processor.encode_paths(paths), "visual_attention_mask": kept}, "pt")

    def select(self, queries: Sequence[Query], candidates: Mapping[str, Candidates]) -> list[Prediction]:
        """The best candidate of each query: the path-selection protocol."""
        return list(map(best_candidate, (candidates[q.instr_id] for q in queries), self.score(queries, candidates)))


def best_candidate(candidates: Candidates, scores: Sequence[float] | np.ndarray) -> Prediction:
    best = int(np.argmax(scores))
    object_id = candidates.object_ids[best] if candidates.object_ids else None
    return Prediction(candidates.instr_id, candidates.paths[best], object_id)


def with_exploration(prediction: Prediction, candidates: Candidates, graph: Graph, source: str) -> Prediction:
    """The walk that the leaderboard counts after a search: the whole exploration, and then the chosen path."""
    where = f"{source}, instruction {candidates.instr_id}"
    if candidates.exploration[:1] != prediction.path[:1]:
        raise LilymixError(f"{where} has no exploration_path from its start, which the leaderboard's protocol needs.")
    explored = graph.path_indices(candidates.exploration, where)
    back = graph.shortest_path(explored[-1], explored[0])
    path = (*(graph.viewpoints[node] for node in explored + back[1:]), *prediction.path[1:])
    return Prediction(prediction.instr_id, path, prediction.object_id)
