"""Re-ranking candidate paths with `LilyForPathRanking`, and fusing its scores with other models'."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from lilymix.errors import LilymixError
from lilymix.models.lily import LilyForPathRanking, LilyProcessor
from lilymix.vln.agents.world import World
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.vln.matterport.predictions import Candidates, Prediction, walk_from_start

# Padded visual tokens in one forward pass: the 30 candidates of an instruction with the original's 101 regions a node.
TOKEN_BUDGET = 32_768


def candidate_walks(graph: Graph, query: Query, candidates: Candidates, source: str) -> list[list[int]]:
    return [walk_from_start(graph, query, path, source) for path in candidates.paths]


def check_candidates(
    queries: Sequence[Query], candidates: Mapping[str, Candidates], graphs: Graphs, max_nodes: int, source: str
) -> None:
    """Every query needs candidates that can be walked from its start and are short enough for the model."""
    for query in queries:
        if query.instr_id not in candidates:
            raise LilymixError(
                f"{source} has no candidates for instruction {query.instr_id}. Give this split's file; "
                "`lilymix vln predict --num_beams 30` with a navigation model writes one."
            )
        longest = max(map(len, candidate_walks(graphs[query.scan], query, candidates[query.instr_id], source)))
        if longest > max_nodes:
            raise LilymixError(
                f"{source}, instruction {query.instr_id}: a path has {longest} viewpoints; the limit is {max_nodes}."
            )


def checked_scores(scores: torch.Tensor) -> torch.Tensor:
    """Among NaNs the first choice would win, and a broken ranker would score as well as the search before it."""
    if scores.isnan().any():
        raise LilymixError("The model's scores are not numbers: its training diverged. Use a lower --learning_rate.")
    return scores


class Ranker:
    """Gets `Query`s and candidates, neither of which holds a goal."""

    def __init__(self, model: LilyForPathRanking, processor: LilyProcessor, world: World) -> None:
        self.model, self.processor, self.world = model, processor, world

    @torch.no_grad()
    def score(self, queries: Sequence[Query], candidates: Mapping[str, Candidates]) -> list[list[float]]:
        """The model's score for each candidate of each query."""
        texts, paths, counts = [], [], []
        for query in queries:
            graph = self.world.graphs[query.scan]
            walks = candidate_walks(graph, query, candidates[query.instr_id], "The candidates")
            paths += [
                self.world.path_nodes(graph, w, query.heading, self.model.config.views_per_node)[0] for w in walks
            ]
            texts += [query.instruction] * len(walks)
            counts.append(len(walks))
        longest = max(sum(len(node.features) + 1 for node in path) for path in paths)
        size = max(1, TOKEN_BUDGET // longest)
        if size >= counts[0] and len(set(counts)) == 1:
            size -= size % counts[0]  # keep an instruction's candidates together, so that its text is encoded once
        scores = [
            self.model(**self.processor(texts[at : at + size], paths[at : at + size]).to(self.model.device)).logits
            for at in range(0, len(paths), size)
        ]
        return [part.tolist() for part in checked_scores(torch.cat(scores).float().cpu()).split(counts)]


def fuse_scores(own: Sequence[float], others: Sequence[tuple[Sequence[float], float]]) -> np.ndarray:
    """Add other models' (scores, weight). With logits or log probabilities, this is a product of experts."""
    return np.asarray(own) + sum(weight * np.asarray(scores) for scores, weight in others)


def best_candidate(candidates: Candidates, scores: Sequence[float] | np.ndarray) -> Prediction:
    best = int(np.argmax(scores))
    object_id = candidates.object_ids[best] if candidates.object_ids else None
    return Prediction(candidates.instr_id, candidates.paths[best], object_id)


def with_exploration(prediction: Prediction, candidates: Candidates, graph: Graph, source: str) -> Prediction:
    """The walk that the leaderboard counts after a search: the whole exploration, and then the chosen path."""
    where = f"{source}, instruction {candidates.instr_id}"
    if candidates.exploration[:1] != prediction.path[:1]:
        raise LilymixError(f"{where} has no exploration_path from its start, which the leaderboard's protocol needs.")
    explored = graph.walk(candidates.exploration, where)
    back = graph.shortest_path(explored[-1], explored[0])
    path = (*(graph.viewpoints[node] for node in explored + back[1:]), *prediction.path[1:])
    return Prediction(prediction.instr_id, path, prediction.object_id)
