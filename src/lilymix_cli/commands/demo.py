"""`lilymix demo`."""

from pathlib import Path

from lilymix.demo.run import DemoSettings, run_demo
from lilymix_cli.parsing import CommandParser, say

YOUR_OWN_FILES = """\
With your own files:
  lilymix tours build my-videos --output_dir youtube-vln
  lilymix vln pretrain --dataset youtube-vln --output_dir lily
  lilymix robots build my-dataset another-dataset --output_dir robots
  lilymix mix learn robots --output_dir mix"""


def main(argv: list[str]) -> None:
    settings, _ = CommandParser("demo", DemoSettings).parse(argv)
    result = run_demo(settings)
    folder, totals, lily = Path(settings.output_dir), result.tours.totals, result.lily

    say(f"\nThe houses and the robot are simulated. Their files are in {result.sources}.")
    say(f"\n{totals.videos} tours gave {totals.pairs} paths with instructions, such as:")
    for instruction in result.instructions:
        say(f"  {instruction}")
    say(f"\nLily's held-out loss went from {lily.first_loss:.2f} to {lily.best_loss:.2f} in {lily.steps} steps.")
    walks = result.walks
    say(
        f"As an agent with a map, it reached the goal of {walks.metrics['sr']:.0f}% of "
        f"{sum(walks.outcomes.values())} instructions in unseen houses. Without the tours, an agent that was "
        f"fine-tuned alike reached {result.success_without_tours:.0f}%."
    )
    say(f"\n{'Operator':<10}{'By size':>9}{'Weight':>9}  Episodes left out")
    sizes = result.mixture.sizes
    for name, weight in result.mixture.weights.items():
        left_out = result.audit.episodes.summary(name) or "none"
        say(f"{name:<10}{sizes[name] / sum(sizes.values()):>9.1%}{weight:>9.1%}  {left_out}")
    say(f"\nWrote youtube-vln/, lily/, r2r/, robots/, audit/ and mix/ in {folder}.")
    say(f"\n{YOUR_OWN_FILES}\n\nOpen these reports:")
    for report in (
        result.tours.illustrated_report,
        walks.report,
        *(folder / name / "report.html" for name in ("audit", "mix")),
    ):
        say(f"  {report}")
