import json

from lilymix.imitation.rollouts import RolloutSettings, evaluate_policy
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("policy eval", RolloutSettings)
    parser.add_argument("policy", metavar="POLICY", help="The output of `policy train`: a folder or a Hub id.")
    parser.add_argument("--env", required=True, help="A Gymnasium id, `package:id`, or `metaworld/TASK`.")
    parser.add_argument("--env_kwargs", metavar="JSON", help="The environment's keyword arguments.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    settings, extra = parser.parse(argv)
    result = evaluate_policy(extra.policy, extra.env, settings, extra.env_kwargs)

    successes, episodes, (low, high) = sum(result.successes), len(result.successes), result.interval
    if extra.json:
        counts = {"episodes": episodes, "successes": successes, "mean_steps": sum(result.steps) / episodes}
        say(
            json.dumps(
                counts
                | {
                    "success_rate": result.success_rate,
                    "low": low,
                    "high": high,
                    "mean_best_reward": result.mean_best_reward,
                }
            )
        )
    else:
        interval = f"95% interval {low:.1%} to {high:.1%}"
        say(f"{successes} of {episodes} rollouts succeeded: {result.success_rate:.1%} ({interval})")
        say(f"Mean best reward: {result.mean_best_reward:.3f}")
