"""lilymix tours build"""

from lilymix.tours.build import build_tours
from lilymix.tours.settings import TourSettings
from lilymix_cli.parsing import CommandParser, command_line, say
from lilymix_cli.pushing import add_push_arguments, pushing


def main(argv: list[str]) -> None:
    parser = CommandParser("tours build", TourSettings)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="A video, a folder of videos or of frames.")
    parser.add_argument("--output_dir", default="youtube-vln", help="Where to write the dataset and its report.")
    add_push_arguments(parser)
    settings, arguments = parser.parse(argv)
    with pushing(arguments):
        built = build_tours(arguments.sources, arguments.output_dir, settings)

    totals = built.totals
    for video in built.skipped:
        say(f"Skipped: {video}")
    say(
        f"Wrote {built.path}: {totals.pairs} paths with instructions and {totals.frames} frames "
        f"({totals.kept} kept) from {totals.videos} video{'s' * (totals.videos != 1)} "
        f"({built.reused} reused, {len(built.skipped)} skipped)."
    )
    if settings.describer and totals.pairs:
        rejected = sum(totals.rejections.values())
        say(f"The describer worded {totals.pairs - rejected} of them; {rejected} of its texts failed the check.")
    say(f"Check the result in {built.illustrated_report}")
    say(f"The copy in {built.report} has no pictures, so that the dataset can be published.")
    if why := totals.why_no_path():
        say(f"No video yields a path, so only the frames config was written. {why}")
    else:
        say("Next:", command_line("vln", "pretrain", "--dataset", built.path, "--output_dir", "lily"))
