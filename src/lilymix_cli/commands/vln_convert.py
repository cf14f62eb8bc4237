"""`lilymix vln convert`."""

from lilymix.vln.convert import convert_checkpoint
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("vln convert")
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="A Lily, Airbert or ViLBERT checkpoint file.")
    parser.add_argument("--vilbert_config", metavar="FILE", required=True, help="The JSON file of its sizes.")
    parser.add_argument("--output_dir", metavar="DIR", required=True, help="Where to write the model.")
    parser.add_argument("--tokenizer", help="Its tokenizer's folder or Hub id. By default BERT's, if the size fits.")
    parser.add_argument("--encoder_name", help="The name of its features, if not those of the original's LMDB.")
    (args,) = parser.parse(argv)
    done = convert_checkpoint(args.checkpoint, args.vilbert_config, args.output_dir, args.tokenizer, args.encoder_name)
    missing, unexpected = len(done.missing_keys), len(done.unexpected_keys)
    say(f"Wrote Lily to {done.output_dir}: {missing} weights missing from the checkpoint, {unexpected} unexpected.")
