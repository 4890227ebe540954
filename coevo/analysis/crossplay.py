"""Cross-play, which shows whether agents from different trials can work together."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from coevo.analysis.champion import Champion, group_by_condition
from coevo.learners.evaluation import evaluate_team_returns, plan_blocks
from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.heat_maps import add_colour_bar, draw_heat_map
from coevo.rendering.plots.series import LineStyles
from coevo.rendering.report import Report
from coevo.rendering.tables.text_table import TextTable, format_mean_and_sem
from coevo.results import statistics
from coevo.results.condition_results import ConditionResult
from coevo.results.dataframes import build_dataframe, build_key_columns
from domains.core.errors import InputError
from domains.core.protocol import Domain

MAX_PANELS = 12


class CrossplayMatrix(NamedTuple):
    """One condition's teams, with one kind's agents taken from another trial."""

    condition_result: ConditionResult
    kind: str
    trial_indices: list[int]
    G: np.ndarray  # [trial of that kind, trial of its teammates]


@dataclass(repr=False)
class Crossplay(Report):
    """The G of teams with one kind from one trial's champion, and the rest from another's."""

    matrices: list[CrossplayMatrix]
    swept_keys: list[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A DataFrame with the `G` of each mixed team, by `condition` and `kind`.

        `trial` is the trial of that kind's agents, and `teammates_trial` that of all the others.
        """
        rows = [
            build_key_columns(result, self.swept_keys)
            | {
                "kind": kind,
                "trial": trials[kind_index],
                "teammates_trial": trials[teammates_index],
                "G": value,
            }
            for result, kind, trials, G in self.matrices
            for (kind_index, teammates_index), value in np.ndenumerate(G)
        ]
        return build_dataframe(rows)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A DataFrame with a row per `condition` and `kind`: the mean G of `own` and `mixed` teams.

        `own` is self-play, with all agents from one trial. Mixed teams share members, so their SEM
        comes from a jackknife over trials.
        """
        rows = []
        for result, kind, _, G in self.matrices:
            self_play_G = G.diagonal()
            mixed_mean, mixed_sem = statistics.compute_off_diagonal_mean(G)
            rows.append(
                build_key_columns(result, self.swept_keys)
                | {"kind": kind, "trials": len(G)}
                | {"own": self_play_G.mean(), "own_sem": float(statistics.compute_sem(self_play_G))}
                | {"mixed": mixed_mean, "mixed_sem": mixed_sem}
            )
        return build_dataframe(rows)

    def plot(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure with a heat map for each of the first 12 rows of `summary`.

        Self-play is on the diagonal. `figure_options` takes the keys of `FigureOptions`.
        """
        matrices = self.matrices[:MAX_PANELS]
        with Canvas(**figure_options) as canvas:
            line_styles = LineStyles([matrix.condition_result for matrix in matrices], canvas)
            all_axes = canvas.create_panels(len(matrices), (3.9, 3.3))
            min_G = min(0, *(matrix.G.min() for matrix in matrices))
            norm = Normalize(min_G, max(matrix.G.max() for matrix in matrices))
            for axes, (result, kind, trials, G) in zip(all_axes, matrices, strict=True):
                trial_labels = list(map(str, trials))
                draw_heat_map(axes, G, trial_labels, trial_labels, norm)
                axes.set(xlabel="teammates' trial", ylabel=f"{canvas.get_label(kind)}'s trial")
                canvas.set_title(axes, line_styles.format_title(result))
            add_colour_bar(all_axes, "G")
            heading = f"the first {MAX_PANELS}" if len(self.matrices) > MAX_PANELS else ""
            return canvas.finalise_figure(heading=heading)

    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        return {"crossplay": self.plot(**figure_options)}

    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        return {"crossplay": self.table}

    def _build_text_tables(self) -> list[TextTable]:
        table = self.summary
        columns = {
            "condition": [matrix.condition_result.label for matrix in self.matrices],
            "from another trial": table["kind"],
            "trials": map(str, table["trials"]),
            "own teams": map(format_mean_and_sem, table["own"], table["own_sem"], strict=True),
            "mixed teams": map(
                format_mean_and_sem, table["mixed"], table["mixed_sem"], strict=True
            ),
        }
        return [TextTable.from_columns("Cross-play G, mean ± SEM", columns, 2)]


def _get_swap_groups(domain: Domain) -> dict[str, list[int]]:
    """Return the groups of agents to take from another trial, one group at a time, by name.

    Each kind is a group. In a team of one kind, the only group is the first agent. With two kinds,
    only the first is used, since the second would give the same teams.
    """
    learners = [domain.roster[index] for index in domain.learners]
    if len(learners) < 2:
        raise InputError(
            f"cross-play needs at least two learning agents, but this team has {len(learners)}"
        )
    kinds = list(dict.fromkeys(agent.kind for agent in learners))
    if len(kinds) == 1:
        return {learners[0].name: [domain.learners[0]]}
    return {kind: domain.agents_called([kind]) for kind in kinds[: 1 if len(kinds) == 2 else None]}


def _evaluate_mixed_teams(
    champion: Champion, partners: list[Champion], agent_indices: list[int], spawns: np.ndarray
) -> np.ndarray:
    """Return the mean G [partner] of `champion`'s team, with `agent_indices` from each partner."""
    teams = champion.genomes[:, None].repeat(len(partners), axis=1)
    teams[agent_indices] = np.stack(
        [partner.genomes[agent_indices] for partner in partners], axis=1
    )
    blocks = plan_blocks(champion.setup, len(partners), spawns.shape[-1])
    return np.asarray(evaluate_team_returns(champion.setup, blocks, teams, spawns).mean(axis=1))


def evaluate_crossplay(
    champions: list[Champion], swept_keys: list[str], test_seed: int | None, episodes: int | None
) -> Crossplay:
    """Evaluate every pair of trials, within each condition that has two or more."""
    matrices = []
    for group in group_by_condition(champions):
        if len(group) < 2:
            continue
        result = group[0].stored_condition.overridden_result
        trial_indices = [champion.trial for champion in group]
        for kind, agent_indices in _get_swap_groups(group[0].setup.domain).items():
            G = []
            for champion in group:
                spawns = champion.spawns(test_seed, episodes)
                G.append(_evaluate_mixed_teams(champion, group, agent_indices, spawns))
            matrices.append(CrossplayMatrix(result, kind, trial_indices, np.transpose(G)))
    if not matrices:
        raise InputError("cross-play needs a condition with at least two trials")
    return Crossplay(matrices, swept_keys)
