"""What `robots audit` does to real datasets with nothing planted, and how well its score follows experts' grades.

python -m benchmarks.audit_real
"""

import pandas as pd
from scipy.stats import spearmanr

from benchmarks.closed_loop_tables import print_table
from benchmarks.folders import DATA
from lilymix.robots.audit import audit_robots

SETS = {
    "cr5": "robots/lerobot_v21_cr5",
    "g1": "robots/lerobot_v21_g1",
    "PushT": "pusht/human.hdf5",
    "SO-100, operators a to c": "so100/[abc]_*.hdf5",
    "JIGSAWS, knot tying": "jigsaws/knot_tying.hdf5",
    "SO-100, operators d and e": "so100/[de]_*.hdf5",
    "JIGSAWS, needle passing": "jigsaws/needle_passing.hdf5",
    "Two-armed SO-101": "so101_bimanual",
}


def main() -> None:
    truth = pd.concat([pd.read_csv(DATA / name) for name in ("so100/truth.csv", "jigsaws/grades.csv")])
    truth = truth[["file", "episode", "fault", "grade"]].rename(columns={"file": "domain", "episode": "source_episode"})
    verdicts, scores = [], []
    for name, pattern in SETS.items():
        result = audit_robots(sorted(DATA.glob(pattern)))
        rows = result.to_pandas().merge(truth, how="left")
        sound, broken = rows[rows.fault.isna()], rows[rows.fault.notna()]
        skipped = sum(row.skipped_steps() for row in result.episodes.rows if row.keep) / rows.steps[rows.keep].sum()
        counts = len(sound), (~sound.keep).sum(), (sound.verdict == "review").sum()
        verdicts.append([name, *map(str, counts), f"{(~broken.keep).sum()} of {len(broken)}", f"{skipped:.1%}"])
        for row in sound[sound.verdict != "keep"].itertuples():
            print(f"{row.domain} {row.source_episode}, {row.verdict}: {row.reasons}")
        if rows.grade.notna().all():
            scores.append([name, *(f"{spearmanr(x, rows.grade).statistic:.2f}" for x in (rows.score, -rows.steps))])
    print_table("Verdicts", ["Data", "Sound", "Dropped", "For review", "Broken and dropped", "Steps skipped"], verdicts)
    print_table("Spearman's correlation with the grades", ["Data", "Score", "Shortness"], scores)


if __name__ == "__main__":
    main()
